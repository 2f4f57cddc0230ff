"""Propagation over the graph of training interactions."""

import torch
from torch import Tensor, nn

from recframe.data.arrays import stable_order
from recframe.data.dataset import Dataset
from recframe.data.ragged import offsets_of
from recframe_kernels.ops.layout import Bags
from recframe_kernels.propagation import symmetric_mean_of_powers


class InteractionGraph(nn.Module):
    """The normalised adjacency D^-1/2 A D^-1/2. Repeated pairs are one edge."""

    neighbours: Tensor
    offsets: Tensor
    weights: Tensor

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        edges = dataset.items_by_user()
        users, items = torch.repeat_interleave(edges.lengths.int()), edges.values
        degrees = torch.cat([edges.lengths, torch.bincount(items, minlength=dataset.item_num)])
        neighbours = torch.cat([items + dataset.user_num, users[torch.from_numpy(stable_order(items.numpy()))]]).long()
        scale = degrees.float().rsqrt()
        self.register_buffer("neighbours", neighbours, persistent=False)
        self.register_buffer("offsets", offsets_of(degrees), persistent=False)
        self.register_buffer(
            "weights", scale[neighbours].mul_(scale.repeat_interleave(degrees.int())), persistent=False
        )

    def smooth(self, nodes: Tensor, rounds: int, rows: Tensor | None = None) -> Tensor:
        """The mean of `nodes` [users + items, dim] after 0 to `rounds` products with the adjacency; or its `rows`."""
        return symmetric_mean_of_powers(Bags(self.neighbours, self.offsets, self.weights), nodes, rounds, rows)

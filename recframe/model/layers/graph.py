"""Propagation over the graph of training interactions."""

import torch
from torch import Tensor, nn

from recframe.data.dataset import Dataset
from recframe.data.ragged import offsets_of
from recframe_kernels.ops.layout import Bags
from recframe_kernels.sparse import symmetric_product


class InteractionGraph(nn.Module):
    """Multiplies [users + items, dim] by the normalised adjacency D^-1/2 A D^-1/2. Repeated pairs are one edge."""

    neighbours: Tensor
    offsets: Tensor
    weights: Tensor

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        edges = dataset.items_by_user()
        users, items = edges.row_ids(), edges.values.long()
        degrees = torch.cat([edges.lengths, torch.bincount(items, minlength=dataset.item_num)])
        neighbours = torch.cat([items + dataset.user_num, users[items.argsort(stable=True)]])
        scale = degrees.float().rsqrt()
        self.register_buffer("neighbours", neighbours, persistent=False)
        self.register_buffer("offsets", offsets_of(degrees), persistent=False)
        self.register_buffer("weights", scale.repeat_interleave(degrees) * scale[neighbours], persistent=False)

    def forward(self, nodes: Tensor) -> Tensor:
        return symmetric_product(Bags(self.neighbours, self.offsets, self.weights), nodes)

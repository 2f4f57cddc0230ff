"""The sparse matrix of training interactions, for models that multiply it by item weights."""

import torch
from torch import Tensor, nn

from recframe.data.dataset import Dataset
from recframe_kernels.ops.layout import Bags
from recframe_kernels.ops.sparse_product import sparse_product, take_rows


class UserRows(nn.Module):
    """X [users, items], whose entries count a pair's training rows."""

    items: Tensor
    counts: Tensor
    offsets: Tensor

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        matrix = dataset.inter_matrix("csr")
        self.register_buffer("items", torch.from_numpy(matrix.indices).long(), persistent=False)
        self.register_buffer("counts", torch.from_numpy(matrix.data), persistent=False)
        self.register_buffer("offsets", torch.from_numpy(matrix.indptr).long(), persistent=False)

    def product(self, users: Tensor, weights: Tensor) -> Tensor:
        """X[users] @ weights"""
        return sparse_product(self._bags(users), weights)

    def product_at(self, users: Tensor, weights: Tensor, columns: Tensor) -> Tensor:
        """Entry (i, columns[i]) of that product, for each i."""
        items, offsets, counts = self._bags(users)
        assert offsets is not None
        cells = items * weights.shape[1] + columns.repeat_interleave(offsets.diff())
        return sparse_product(Bags(cells, offsets, counts), weights.view(-1, 1))[:, 0]

    def _bags(self, users: Tensor) -> Bags:
        return take_rows(Bags(self.items, self.offsets, self.counts), users)

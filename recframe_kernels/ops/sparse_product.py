"""A sparse matrix times a dense one, as a weighted pooled lookup."""

import torch
from torch import Tensor

from recframe_kernels import memory
from recframe_kernels.ops.layout import Bags, Feature, Storage
from recframe_kernels.ops.lookup import lookup


def sparse_product(matrix: Bags, dense: Tensor) -> Tensor:
    """`matrix @ dense`, where bag r holds the columns and values of the matrix's row r. Not differentiable."""
    assert matrix.offsets is not None
    rows, dim = len(matrix.offsets) - 1, dense.shape[1]
    factor = Storage("dense factor", dense.float().contiguous())
    return lookup([factor], [Feature(0, rows, 0, dim)], matrix, memory.empty((rows, dim), dense.device))


def take_rows(matrix: Bags, rows: Tensor) -> Bags:
    assert matrix.offsets is not None and matrix.weights is not None
    starts = matrix.offsets[rows]
    lengths = matrix.offsets[rows + 1] - starts
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    cells = torch.repeat_interleave(starts - offsets[:-1], lengths)
    cells += torch.arange(len(cells), device=cells.device)
    return Bags(matrix.ids.take(cells), offsets, matrix.weights.take(cells))

"""Sparse times dense, as a weighted pooled lookup."""

from typing import Any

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


def symmetric_mean_of_powers(matrix: Bags, dense: Tensor, highest: int, rows: Tensor | None = None) -> Tensor:
    """The mean of `matrix^p @ dense` over p from 0 to `highest`, for a symmetric matrix. Differentiable in `dense`.

    Given `rows`, of any shape, it computes only those rows of the result.
    """
    if rows is None:
        return _MeanOfPowers.apply(dense, matrix, highest, torch.arange(len(dense), device=dense.device))
    distinct, inverse = rows.unique(return_inverse=True)
    return torch.embedding(_MeanOfPowers.apply(dense, matrix, highest, distinct), inverse)


class _MeanOfPowers(torch.autograd.Function):
    """The highest power is taken at the distinct `rows` alone. Backward is Horner's rule, and keeps no power."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Bags, highest: int, rows: Tensor) -> Tensor:
        ctx.saved = matrix, highest, rows, dense.shape
        total = dense.index_select(0, rows)
        for _ in range(highest - 1):
            dense = sparse_product(matrix, dense)
            total += dense.index_select(0, rows)
        if highest:
            total += sparse_product(matrix if len(rows) == len(dense) else take_rows(matrix, rows), dense)
        return total.div_(highest + 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        matrix, highest, rows, shape = ctx.saved
        gradient = gradient / (highest + 1)
        total = memory.empty(shape, gradient.device).zero_().index_copy_(0, rows, gradient)
        for _ in range(highest):
            total = sparse_product(matrix, total)
            total.index_copy_(0, rows, total.index_select(0, rows).add_(gradient))
        return total, None, None, None


def take_rows(matrix: Bags, rows: Tensor) -> Bags:
    assert matrix.offsets is not None and matrix.weights is not None
    starts = matrix.offsets[rows]
    lengths = matrix.offsets[rows + 1] - starts
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    cells = torch.repeat_interleave(starts - offsets[:-1], lengths)
    cells += torch.arange(len(cells), device=cells.device)
    return Bags(matrix.ids.take(cells), offsets, matrix.weights.take(cells))

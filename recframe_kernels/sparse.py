"""Sparse times dense, as a weighted pooled lookup."""

from typing import Any

import torch
from torch import Tensor

from recframe_kernels.ops.layout import Bags, Feature, Storage
from recframe_kernels.ops.lookup import lookup


def sparse_product(matrix: Bags, dense: Tensor) -> Tensor:
    """`matrix @ dense`, where bag r holds the columns and values of the matrix's row r. Not differentiable."""
    assert matrix.offsets is not None
    rows, dim = len(matrix.offsets) - 1, dense.shape[1]
    return lookup(
        [Storage("dense factor", dense.float().contiguous())], [Feature(0, rows, 0, dim)], matrix, (rows, dim)
    )


def symmetric_mean_of_powers(matrix: Bags, dense: Tensor, highest: int) -> Tensor:
    """The mean of `matrix^p @ dense` over p from 0 to `highest`, for a symmetric matrix. Differentiable in `dense`."""
    return _MeanOfPowers.apply(dense, matrix, highest) if highest else dense


class _MeanOfPowers(torch.autograd.Function):
    """By Horner's rule, which keeps no power. The operator is symmetric too, so backward is the same call."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Bags, highest: int) -> Tensor:
        ctx.matrix, ctx.highest = matrix, highest
        total = dense
        for _ in range(highest):
            total = sparse_product(matrix, total).add_(dense)
        return total.div_(highest + 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return symmetric_mean_of_powers(ctx.matrix, gradient, ctx.highest), None, None

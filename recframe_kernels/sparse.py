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


def symmetric_product(matrix: Bags, dense: Tensor) -> Tensor:
    """The same for a symmetric matrix, and differentiable in `dense`: backward is the same product."""
    return _SymmetricProduct.apply(dense, matrix)


class _SymmetricProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Bags) -> Tensor:
        ctx.matrix = matrix
        return sparse_product(matrix, dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return symmetric_product(ctx.matrix, gradient), None

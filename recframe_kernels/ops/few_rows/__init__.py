"""Products with a few rows, or columns, of a sparse matrix whose bag r holds row r. Not differentiable."""

from torch import Tensor

from recframe_kernels.ops.backend import implementation
from recframe_kernels.ops.layout import Bags


def rows_product(matrix: Bags, rows: Tensor, dense: Tensor) -> Tensor:
    """`matrix[rows] @ dense`"""
    return implementation("few_rows", dense.device).rows_product(matrix, *_checked(matrix, rows, dense, None))


def columns_product(matrix: Bags, rows: Tensor, dense: Tensor) -> Tensor:
    """`matrix[:, rows] @ dense`, for a symmetric matrix and distinct `rows`."""
    return implementation("few_rows", dense.device).columns_product(matrix, *_checked(matrix, rows, dense, len(rows)))


def _checked(matrix: Bags, rows: Tensor, dense: Tensor, height: int | None) -> tuple[Tensor, Tensor]:
    assert matrix.offsets is not None and matrix.weights is not None
    size = len(matrix.offsets) - 1
    if len(dense) != (size if height is None else height):
        raise ValueError(f"A factor with {len(dense)} rows does not fit a square matrix of {size}.")
    return rows.long().contiguous(), dense.detach().float().contiguous()

"""Inner products of matching rows."""

from torch import Tensor

from recframe_kernels.ops.backend import implementation


def row_dots(rows: Tensor) -> Tensor:
    """float32 [1 + n, size, dim], contiguous -> [n, size]: the first matrix with each other one. Not differentiable."""
    return implementation("row_dots", rows.device).row_dots(rows)

"""The second-order term of a factorization machine."""

from torch import Tensor

from recframe_kernels.ops.backend import float32_implementation


def pair_products(vectors: Tensor) -> Tensor:
    """[batch, n, dim] -> [batch, dim]: the sum over pairs i < j of `vectors[:, i] * vectors[:, j]`."""
    return float32_implementation("factorization", vectors).pair_products(vectors)

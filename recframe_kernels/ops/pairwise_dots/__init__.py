"""DLRM's interaction: the inner products of every pair of a sample's vectors."""

from torch import Tensor

from recframe_kernels.ops.backend import float32_implementation


def pairwise_dots(vectors: Tensor) -> Tensor:
    """[batch, n, dim] -> [batch, n (n - 1) / 2], in the order (1, 0), (2, 0), (2, 1), ..."""
    return float32_implementation("pairwise_dots", vectors).pairwise_dots(vectors)

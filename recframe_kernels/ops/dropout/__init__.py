"""Dropout. PyTorch draws its CPU mask one number at a time, which takes longer than the layer that follows."""

from torch import Tensor

from recframe_kernels.ops.backend import float32_implementation


def dropout(x: Tensor, probability: float) -> Tensor:
    """Zero each element with this probability and scale the rest to keep the mean. Seeded by torch's generator."""
    if not 0 < probability < 1:
        return x * 0 if probability else x
    return float32_implementation("dropout", x).dropout(x, probability)

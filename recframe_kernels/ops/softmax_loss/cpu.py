from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from recframe_kernels.ops.jit import inlined, launch, parallel_kernel
from recframe_kernels.ops.simd import LANES, exp, first_lanes, full, largest, load, maximum, store, total


def logits_to_gradient(logits: Tensor, targets: Tensor) -> Tensor:
    if (targets.numpy().view(np.uint64) >= logits.shape[1]).any():
        raise IndexError(f"A target is outside the {logits.shape[1]} items.")
    losses = np.empty(len(logits), np.float32)
    launch(_to_gradient, logits.numpy(), targets.numpy(), losses)
    return torch.from_numpy(losses)


@parallel_kernel
def _to_gradient(threads: int, logits: np.ndarray, targets: np.ndarray, losses: np.ndarray) -> None:
    width = logits.shape[1]
    for row in prange(len(logits)):
        at_target = logits[row, targets[row]]
        losses[row] = softmax(logits, np.int64(row) * width, width) - at_target
        logits[row, targets[row]] -= np.float32(1)


@inlined
def softmax(values: Any, start: int, count: int) -> float:
    """Softmax of `values[start : start + count]` in place. Returns their log-sum-exp."""
    end = start + count
    peaks = full(-np.inf)
    for i in range(start, end, LANES):
        peaks = maximum(peaks, first_lanes(load(values, i, end - i), end - i, -np.inf))
    peak, sums = largest(peaks), full(0.0)
    for i in range(start, end, LANES):
        powers = first_lanes(exp(load(values, i, end - i) - peak), end - i, 0.0)
        store(values, i, end - i, powers)
        sums += powers
    scale = np.float32(1) / total(sums)
    for i in range(start, end, LANES):
        store(values, i, end - i, load(values, i, end - i) * scale)
    return peak - np.log(scale)

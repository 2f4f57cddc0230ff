from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from recframe_kernels.ops.cpu_small import combine, transpose
from recframe_kernels.ops.jit import launch, parallel_kernel, routine, share


def pairwise_dots(vectors: Tensor) -> Tensor:
    return _PairwiseDots.apply(vectors.contiguous())


class _PairwiseDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(vectors)
        batch, count, _ = vectors.shape
        dots = vectors.new_empty(batch, count * (count - 1) // 2)
        launch(_run, vectors.detach().numpy(), dots.numpy(), vectors.new_empty(0, 0, 0).numpy())
        return dots

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (vectors,) = ctx.saved_tensors
        out = torch.empty_like(vectors)
        launch(_run, vectors.detach().numpy(), gradient.contiguous().numpy(), out.numpy())
        return out


@parallel_kernel
def _run(threads: int, vectors: np.ndarray, dots: np.ndarray, vector_gradient: np.ndarray) -> None:
    """Forward if `vector_gradient` is empty; otherwise backward, with the gradient in `dots`."""
    for thread in prange(threads):
        low, high = share(len(vectors), np.int64(thread), threads)
        if len(vector_gradient):
            _backward(low, high, vectors, dots, vector_gradient)
        else:
            _forward(low, high, vectors, dots)


@routine
def _forward(low: int, high: int, vectors: np.ndarray, dots: np.ndarray) -> None:
    _, count, dim = vectors.shape
    columns = np.empty((dim, count), np.float32)
    for sample in range(low, high):
        start = sample * count * dim
        transpose(columns, vectors, start, dim, count, dim)
        for i in range(1, count):
            at = sample * dots.shape[1] + i * (i - 1) // 2
            combine(dots, at, i, vectors, start + i * dim, 1, dim, columns, 0, count)


@routine
def _backward(low: int, high: int, vectors: np.ndarray, dots: np.ndarray, out: np.ndarray) -> None:
    _, count, dim = vectors.shape
    square = np.zeros((count, count), np.float32)
    for sample in range(low, high):
        start, pair = sample * count * dim, 0
        for i in range(count):
            for j in range(i):
                square[i, j] = square[j, i] = dots[sample, pair]
                pair += 1
        for i in range(count):
            combine(out, start + i * dim, dim, square, i * count, 1, count, vectors, start, dim)

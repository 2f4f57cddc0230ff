from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from recframe_kernels.ops.jit import launch, parallel_kernel
from recframe_kernels.ops.simd import LANES, full, load, store


def pair_products(vectors: Tensor) -> Tensor:
    return _PairProducts.apply(vectors.contiguous())


class _PairProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(vectors)
        pairs = vectors.new_empty(len(vectors), vectors.shape[2])
        launch(_run, vectors.detach().numpy(), pairs.numpy(), vectors.new_empty(0, 0, 0).numpy())
        return pairs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (vectors,) = ctx.saved_tensors
        out = torch.empty_like(vectors)
        launch(_run, vectors.detach().numpy(), gradient.contiguous().numpy(), out.numpy())
        return out


@parallel_kernel
def _run(threads: int, vectors: np.ndarray, pairs: np.ndarray, vector_gradient: np.ndarray) -> None:
    """Forward if `vector_gradient` is empty; otherwise backward, with the gradient in `pairs`."""
    batch, count, dim = vectors.shape
    for sample in prange(batch):
        for column in range(0, dim, LANES):
            first, at, left = np.int64(sample) * count * dim + column, np.int64(sample) * dim + column, dim - column
            sums, products = full(0.0), full(0.0)
            for i in range(first, first + count * dim, dim):
                products += sums * load(vectors, i, left)
                sums += load(vectors, i, left)
            if not len(vector_gradient):
                store(pairs, at, left, products)
                continue
            gradient = load(pairs, at, left)
            for i in range(first, first + count * dim, dim):
                store(vector_gradient, i, left, gradient * (sums - load(vectors, i, left)))

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from recframe_kernels.ops.jit import inlined, launch, parallel_kernel, share
from recframe_kernels.ops.simd import LANES, exceeds, load, store, uniform


def dropout(x: Tensor, probability: float) -> Tensor:
    return _Dropout.apply(x, probability, draw_seed())


def draw_seed() -> int:
    return int(torch.randint(2**32, ()))


class _Dropout(torch.autograd.Function):
    """The mask is a hash of (seed, position), so backward draws it again and nothing is stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, probability: float, seed: int) -> Tensor:
        ctx.mask = probability, seed
        x = x.detach().contiguous()
        out = torch.empty_like(x)
        launch(_drop, x.view(-1).numpy(), out.view(-1).numpy(), probability, seed)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Dropout.apply(gradient, *ctx.mask), None, None


@inlined
def mask(probability: float, seed: int, position: int) -> Any:
    """0 for a dropped lane and 1 / (1 - probability) for a kept one."""
    return exceeds(uniform(seed, position), probability) * (1 / (1 - probability))


@parallel_kernel
def _drop(threads: int, x: np.ndarray, out: np.ndarray, probability: float, seed: int) -> None:
    size = len(x)
    for thread in prange(threads):
        low, high = share(-(-size // LANES), np.int64(thread), threads)
        for i in range(low * LANES, high * LANES, LANES):
            store(out, i, size - i, load(x, i, size - i) * mask(probability, seed, i))

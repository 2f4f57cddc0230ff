import numpy as np
import torch
from numba import prange
from torch import Tensor

from recframe_kernels.ops.jit import launch, parallel_kernel
from recframe_kernels.ops.simd import LANES, full, load, total


def row_dots(rows: Tensor) -> Tensor:
    out = np.empty((rows.shape[0] - 1, rows.shape[1]), np.float32)
    launch(_row_dots, rows.numpy(), out)
    return torch.from_numpy(out)


@parallel_kernel
def _row_dots(threads: int, rows: np.ndarray, out: np.ndarray) -> None:
    count, size, dim = rows.shape
    for row in prange(size):
        for other in range(1, count):
            start, sums = np.int64(row) * dim, full(0.0)
            for i in range(start, start + dim, LANES):
                left = start + dim - i
                sums += load(rows, i, left) * load(rows, other * size * dim + i, left)
            out[other - 1, row] = total(sums)

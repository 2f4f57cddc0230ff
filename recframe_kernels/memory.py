"""Host memory that suits random row access and steady training steps."""

import ctypes
import math
import platform
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

_CACHE_LINE = 64
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`torch.zeros`, but on the CPU from numpy, which asks for huge pages and touches none until they are used."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return torch.from_numpy(raw[start : start + size]).view(dtype).view(*shape)


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse the memory of a step's temporaries instead of returning it and faulting it in again each step.

    This holds for the whole process, so only programs that own theirs should call it. At most 256 MB stays unused.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)

"""How numba kernels are compiled and launched: cached on disk, and on as many threads as torch uses."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

# With OpenMP, numba and torch share one pool of threads; two pools would spin against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True}
_CALLED_BY_KERNELS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}

serial_kernel: Decorator = numba.njit(cache=True, **_OPTIONS)
parallel_kernel: Decorator = numba.njit(cache=True, parallel=True, **_OPTIONS)  # takes the number of threads first
routine: Decorator = numba.njit(**_CALLED_BY_KERNELS)
inlined: Decorator = numba.njit(forceinline=True, **_CALLED_BY_KERNELS)

# Empty arrays that tell a kernel the element type behind a table's address; see simd.py.
ELEMENT_OF = {
    torch.float32: np.empty(0, np.float32),
    torch.bfloat16: np.empty(0, np.int16),
    torch.float16: np.empty(0, np.uint16),
}

_caller = threading.local()


def launch(kernel: Callable[..., Any], *args: Any) -> Any:
    threads = torch.get_num_threads()
    if getattr(_caller, "threads", None) != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)  # numba's start-up resets the count of the shared pool
        _caller.threads = threads
    return kernel(threads, *args)


@inlined
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The range of `count` things that falls to one of several threads."""
    return count * part // parts, count * (part + 1) // parts


@routine
def owners(costs: np.ndarray, threads: int) -> np.ndarray:
    """For each of a batch's tables, the thread that serves it, or -1 if it is so large a part that all must share it.

    A table that stays with one thread through lookup, sort and update has its hot rows in that core's cache alone.
    """
    limit, small, result = 0, 0, np.empty(len(costs), np.int64)
    for cost in costs:
        limit += cost
    limit //= 4 * threads
    for cost in costs:
        small += cost if cost <= limit else 0
    before = 0
    for t, cost in enumerate(costs):
        result[t] = (2 * before + cost) * threads // (2 * small + 1) if cost <= limit else -1
        before += cost if cost <= limit else 0
    return result


@inlined
def share_of_lists(offsets: Any, first: int, count: int, overhead: int, part: int, parts: int) -> tuple[int, int]:
    """The same for lists `first` to `first + count`, where a list costs its length plus `overhead`."""
    low, high = share(offsets[first + count] - offsets[first] + overhead * count, part, parts)
    end = count if part == parts - 1 else _lists_within(offsets, first, count, overhead, high)
    return _lists_within(offsets, first, count, overhead, low), end


@inlined
def _lists_within(offsets: Any, first: int, count: int, overhead: int, cost: int) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if offsets[first + middle] - offsets[first] + overhead * middle < cost:
            low = middle + 1
        else:
            high = middle
    return low

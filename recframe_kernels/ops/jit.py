"""How numba kernels are compiled and launched: cached on disk, and on as many threads as torch uses."""

import logging
import threading
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event

# With OpenMP, numba and torch share one pool of threads; two pools would spin against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True}
_CALLED_BY_KERNELS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}

routine: Decorator = numba.njit(**_CALLED_BY_KERNELS)
inlined: Decorator = numba.njit(forceinline=True, **_CALLED_BY_KERNELS)

# Empty arrays that tell a kernel the element type behind a table's address; see simd.py.
ELEMENT_OF = {
    torch.float32: np.empty(0, np.float32),
    torch.bfloat16: np.empty(0, np.int16),
    torch.float16: np.empty(0, np.uint16),
}

_caller = threading.local()


class _CompileNotice(event.Listener):
    """Says why a first run stands still."""

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if function.__qualname__.endswith(_digest_of_sources()):
            logging.getLogger(__name__).info("Compiling a kernel of %s, once.", function.__module__)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def serial_kernel(function: Callable[..., Any], parallel: bool = False) -> Callable[..., Any]:
    # numba checks only a kernel's own file before it trusts its cache, so the name covers the files that it calls into.
    function.__qualname__ += f"_{_digest_of_sources()}"
    return numba.njit(cache=True, parallel=parallel, **_OPTIONS)(function)


def parallel_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel for `launch`, which takes the number of threads first."""
    return serial_kernel(function, parallel=True)


@cache
def _digest_of_sources() -> str:
    files = (file for file in sorted(Path(__file__).parent.rglob("*.py")) if not file.name.startswith("cuda"))
    return f"{zlib.crc32(b''.join(map(Path.read_bytes, files))):08x}"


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

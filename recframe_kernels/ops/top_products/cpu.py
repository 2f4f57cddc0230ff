"""Six queries against a panel of items fill the vector registers. Their scores are compared there with each query's
k-th best so far, and only the few that beat it go any further."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from recframe_kernels.ops.cpu_small import flat, six_rows, transpose
from recframe_kernels.ops.jit import inlined, launch, parallel_kernel, routine, share
from recframe_kernels.ops.simd import PANEL, lanes_above, store
from recframe_kernels.ops.topk import Lists
from recframe_kernels.ops.topk.cpu import drain, offer

_BLOCK = 96  # queries that go through all the panels together, while they and a panel stay in the first-level cache


def top_products(queries: Tensor, items: Tensor, k: int, exclude: Lists, demote: Lists) -> tuple[Tensor, Tensor]:
    values, best = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    panels = torch.empty(-(-len(items) // PANEL), items.shape[1], PANEL, dtype=torch.float32)
    arrays = (part.numpy() for part in (queries, items, panels, *exclude, *demote))
    launch(_top_products, *arrays, values, best)
    return torch.from_numpy(values), torch.from_numpy(best)


@parallel_kernel
def _top_products(
    threads: int,
    queries: np.ndarray,
    items: np.ndarray,
    panels: np.ndarray,
    excluded: np.ndarray,
    excluded_offsets: np.ndarray,
    demoted: np.ndarray,
    demoted_offsets: np.ndarray,
    values: np.ndarray,
    best: np.ndarray,
) -> None:
    count, dim = items.shape
    for panel in prange(len(panels)):
        first = np.int64(panel) * PANEL
        transpose(panels[panel], items, first * dim, dim, min(PANEL, count - first), dim)
    for thread in prange(threads):
        low, high = share(len(queries), np.int64(thread), threads)
        _rank(low, high, queries, panels, count, (excluded, excluded_offsets), (demoted, demoted_offsets), values, best)


@routine
def _rank(
    low: int,
    high: int,
    queries: np.ndarray,
    panels: np.ndarray,
    count: int,
    exclude: Any,
    demote: Any,
    values: np.ndarray,
    best: np.ndarray,
) -> None:
    dim, k = queries.shape[1], best.shape[1]
    excluded, demoted = (
        np.zeros((len(panels), _BLOCK), np.int64),
        np.zeros((len(panels), _BLOCK), np.int64),
    )  # a bit a lane
    block, scores = np.zeros((_BLOCK, dim), np.float32), np.empty((6, PANEL), np.float32)
    lanes, floors = np.empty(6, np.int64), np.empty(_BLOCK, np.float32)
    q, floor = flat(block), flat(floors)
    for first in range(low, high, _BLOCK):
        rows = min(_BLOCK, high - first)
        for i in range(rows * dim):
            q[i] = flat(queries)[first * dim + i]
        for i in range(first * k, (first + rows) * k):
            flat(values)[i], flat(best)[i] = -np.inf, -1
        for i in range(_BLOCK):
            floor[i] = -np.inf
        _mark(excluded, exclude, first, rows, True)
        _mark(demoted, demote, first, rows, True)
        for panel in range(len(panels)):
            for group in range(0, rows, 6):
                s0, s1, s2, s3, s4, s5 = six_rows(q, group * dim, dim, 1, dim, panels, panel * dim * PANEL)
                found = _keep(s0, 0, floor[group], scores, lanes) | _keep(s1, 1, floor[group + 1], scores, lanes)
                found |= _keep(s2, 2, floor[group + 2], scores, lanes) | _keep(s3, 3, floor[group + 3], scores, lanes)
                found |= _keep(s4, 4, floor[group + 4], scores, lanes) | _keep(s5, 5, floor[group + 5], scores, lanes)
                found &= (1 << min(6, rows - group)) - 1
                while found:
                    i = trailing_zeros(found)
                    found &= found - 1
                    row, heap = group + i, (first + group + i) * k
                    left = lanes[i] & ~excluded[panel, row]
                    while left and panel * PANEL + trailing_zeros(left) < count:
                        lane = trailing_zeros(left)
                        left &= left - 1
                        score = scores[i, lane]
                        if demoted[panel, row] >> lane & 1:
                            score = np.nextafter(score, np.float32(-np.inf))
                        floor[row] = offer(flat(values), flat(best), heap, k, score, panel * PANEL + lane)
        for row in range(first, first + rows):
            drain(flat(values), flat(best), row * k, k)
        _mark(excluded, exclude, first, rows, False)
        _mark(demoted, demote, first, rows, False)


@inlined
def _keep(scores: Any, i: int, floor: float, kept: np.ndarray, lanes: np.ndarray) -> int:
    """Put a query's scores aside, with the lanes above its floor. Gives bit i if there are any."""
    store(kept, i * PANEL, PANEL, scores)
    flat(lanes)[i] = above = lanes_above(scores, floor)
    return int(above != 0) << i


@routine
def _mark(bits: np.ndarray, lists: Any, first: int, rows: int, on: bool) -> None:
    columns, offsets = lists
    for row in range(rows):
        for column in columns[offsets[first + row] : offsets[first + row + 1]]:
            bits[column // PANEL, row] = bits[column // PANEL, row] | 1 << column % PANEL if on else 0

"""Each row's result is first a heap with the worst of its k at the root. Few blocks of scores have one above that."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from recframe_kernels.ops.cpu_small import flat
from recframe_kernels.ops.jit import inlined, launch, parallel_kernel, routine, share
from recframe_kernels.ops.simd import WIDE, lanes_above, load_wide


def masked_topk(scores: Tensor, k: int, columns: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    values, best = np.full((len(scores), k), -np.inf, np.float32), np.full((len(scores), k), -1, np.int64)
    launch(_topk, scores.numpy(), columns.numpy(), offsets.numpy(), values, best)
    return torch.from_numpy(values), torch.from_numpy(best)


@parallel_kernel
def _topk(
    threads: int, scores: np.ndarray, columns: np.ndarray, offsets: np.ndarray, values: np.ndarray, best: np.ndarray
) -> None:
    for thread in prange(threads):
        low, high = share(len(scores), np.int64(thread), threads)
        _topk_rows(low, high, scores, columns, offsets, values, best)


@routine
def _topk_rows(
    low: int,
    high: int,
    scores: np.ndarray,
    columns: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    best: np.ndarray,
) -> None:
    width, k = scores.shape[1], best.shape[1]
    excluded = np.zeros(width, np.bool_)
    for row in range(low, high):
        for at in range(offsets[row], offsets[row + 1]):
            excluded[columns[at]] = True
        floor = np.float32(-np.inf)
        for block in range(0, width, WIDE):
            lanes = lanes_above(load_wide(scores, row * width + block, width - block), floor)
            while lanes:
                column = block + trailing_zeros(lanes)
                lanes &= lanes - 1
                if column < width and not excluded[column]:
                    floor = offer(flat(values), flat(best), row * k, k, scores[row, column], column)
        drain(flat(values), flat(best), row * k, k)
        for at in range(offsets[row], offsets[row + 1]):
            excluded[columns[at]] = False


@inlined
def offer(scores: Any, columns: Any, heap: int, size: int, score: float, column: int) -> Any:
    """Put a score into the heap if it belongs there. Columns must come in ascending order. Gives the root's score."""
    if _rank_of(score) > _rank_of(scores[heap]):
        _replace_root(scores, columns, heap, size, score, column)
    return _rank_of(scores[heap])


@routine
def drain(scores: Any, columns: Any, heap: int, size: int) -> None:
    """Sort the heap in place, best first."""
    for last in range(size - 1, 0, -1):
        worst = scores[heap], columns[heap]
        _replace_root(scores, columns, heap, last, scores[heap + last], columns[heap + last])
        scores[heap + last], columns[heap + last] = worst


@routine
def _replace_root(scores: Any, columns: Any, heap: int, size: int, score: float, column: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        left, right = heap + 2 * at + 1, heap + min(2 * at + 2, size - 1)
        child = left + int(_is_worse(scores[right], columns[right], scores[left], columns[left]))
        if not _is_worse(scores[child], columns[child], score, column):
            break
        scores[heap + at], columns[heap + at] = scores[child], columns[child]
        at = child - heap
    scores[heap + at], columns[heap + at] = score, column


@inlined
def _rank_of(score: Any) -> Any:
    return score if score < np.float32(np.inf) else np.float32(np.inf)


@inlined
def _is_worse(score: float, column: int, other_score: float, other_column: int) -> bool:
    ours, theirs = _rank_of(score), _rank_of(other_score)
    return (ours < theirs) | ((ours == theirs) & (column > other_column))

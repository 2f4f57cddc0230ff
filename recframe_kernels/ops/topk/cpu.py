import numpy as np
import torch
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from recframe_kernels.ops.jit import inlined, launch, parallel_kernel, routine, share
from recframe_kernels.ops.simd import WIDE, lanes_above, load_wide


def masked_topk(scores: Tensor, k: int, columns: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    starts, skipped = offsets.numpy(), columns.numpy()
    if starts[0] < 0 or starts[-1] > len(skipped) or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"The offsets must never fall, and must stay within the {len(skipped)} excluded columns.")
    if (skipped[starts[0] : starts[-1]].view(np.uint64) >= scores.shape[1]).any():
        raise IndexError(f"An excluded column is outside the {scores.shape[1]} columns of the scores.")
    values, best = np.empty((len(scores), k), np.float32), np.empty((len(scores), k), np.int64)
    launch(_topk, scores.numpy(), skipped, starts, values, best)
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
    """A heap keeps the worst of the k at its root. Few blocks have a score above that; others cost one compare."""
    width, k = scores.shape[1], best.shape[1]
    excluded = np.zeros(width, np.bool_)
    heap_scores, heap_columns = np.empty(k, np.float32), np.empty(k, np.int64)
    for row in range(low, high):
        for at in range(offsets[row], offsets[row + 1]):
            excluded[columns[at]] = True
        heap_scores[:], heap_columns[:] = -np.inf, -1
        for block in range(0, width, WIDE):
            lanes = lanes_above(load_wide(scores, row * width + block, width - block), heap_scores[0])
            while lanes:
                column = block + trailing_zeros(lanes)
                lanes &= lanes - 1
                if column < width and not excluded[column]:
                    score = np.float32(np.inf) if np.isnan(scores[row, column]) else scores[row, column]
                    if score > heap_scores[0]:
                        _replace_root(heap_scores, heap_columns, k, score, column)
        for size in range(k - 1, -1, -1):
            best[row, size] = column = heap_columns[0]
            values[row, size] = scores[row, column] if column >= 0 else -np.inf
            _replace_root(heap_scores, heap_columns, size, heap_scores[size], heap_columns[size])
        for at in range(offsets[row], offsets[row + 1]):
            excluded[columns[at]] = False


@inlined
def _replace_root(scores: np.ndarray, columns: np.ndarray, size: int, score: float, column: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + int(_is_worse(scores[right], columns[right], scores[left], columns[left]))
        if not _is_worse(scores[child], columns[child], score, column):
            break
        scores[at], columns[at] = scores[child], columns[child]
        at = child
    scores[at], columns[at] = score, column


@inlined
def _is_worse(score: float, column: int, other_score: float, other_column: int) -> bool:
    return (score < other_score) | ((score == other_score) & (column > other_column))

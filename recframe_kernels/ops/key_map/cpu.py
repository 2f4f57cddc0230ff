"""Linear probing in a table at most half full, and a heap of (score, key) whose scores are renewed as they surface."""

from typing import Any

import numpy as np
from numba import prange

from recframe_kernels.ops.cpu_rows import AHEAD
from recframe_kernels.ops.jit import inlined, launch, parallel_kernel, routine, serial_kernel, share
from recframe_kernels.ops.key_map import KEY, SCORE, SLOT, STAMP, Touch
from recframe_kernels.ops.simd import pointer, prefetch


def search(jobs: np.ndarray, keys: np.ndarray, slots: np.ndarray, counts: np.ndarray) -> list[int]:
    return launch(_search, jobs, keys, slots, counts).sum(0).tolist()


@parallel_kernel
def _search(threads: int, jobs: np.ndarray, keys: np.ndarray, slots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    misses = _zeros(threads, len(jobs))
    for thread in prange(threads):
        _search_share(np.int64(thread), threads, jobs, keys, slots, counts, misses)
    return misses


@routine
def _zeros(rows: int, columns: int) -> np.ndarray:
    return np.zeros((rows, columns), np.int64)


@routine
def _search_share(thread: int, threads: int, jobs: Any, keys: Any, slots: Any, counts: Any, misses: Any) -> None:
    """A map whose scores change stays with one thread."""
    owner, found, given = 0, pointer(slots.ctypes.data, np.int64), pointer(keys.ctypes.data, np.int64)
    for j in range(len(jobs)):
        address, size, start, end, touch, score, stamp = jobs[j]
        owner = owner if j and address == jobs[j - 1, 0] else j * threads // len(jobs)
        if touch == Touch.NOT:
            low, high = share(end - start, thread, threads)
            start, end = start + low, start + high
        elif owner != thread:
            continue
        cells, mask, missed = pointer(address, np.int64), size - 1, 0
        for k in range(start, end):
            prefetch(cells, 4 * _home(given[min(k + AHEAD, end - 1)], mask))
            at = 4 * _locate(cells, mask, given[k])
            found[k] = slot = cells[at + SLOT]
            missed += slot == 0
            if slot and touch != Touch.NOT:
                before, count = cells[at + SCORE], counts[k] if len(counts) else 1
                cells[at + SCORE], cells[at + STAMP] = (
                    before + count if touch == Touch.COUNT else max(before, score),
                    stamp,
                )
        misses[thread, j] = missed


@serial_kernel
def fill(table: np.ndarray, heap: np.ndarray, entries: np.ndarray) -> None:
    for i in range(len(entries)):
        _put(pointer(table.ctypes.data, np.int64), len(table) - 1, entries[i, 0], i + 1, entries[i, 1], entries[i, 2])
        _push(heap, i, entries[i, 1], entries[i, 0])


@serial_kernel
def insert(
    table: np.ndarray,
    heap: np.ndarray,
    size: int,
    capacity: int,
    keys: np.ndarray,
    scores: np.ndarray,
    stamp: int,
    evicts: bool,
    slots: np.ndarray,
    replaced: np.ndarray,
) -> int:
    cells, mask = pointer(table.ctypes.data, np.int64), len(table) - 1
    evictable, count = size, 0  # heap[evictable:size] are set aside: the keys in use, and the new ones
    for i in range(len(keys)):
        if size < capacity:
            size += 1
            slots[i], free = size, size - 1
        else:
            while evicts and evictable and not slots[i]:
                key, at = heap[0, 1], _locate(cells, mask, heap[0, 1])
                if table[at, STAMP] != stamp and table[at, SCORE] > heap[0, 0]:
                    _sink(heap, evictable, table[at, SCORE], key)
                    continue
                evictable -= 1
                _sink(heap, evictable, heap[evictable, 0], heap[evictable, 1])
                heap[evictable, 0], heap[evictable, 1] = table[at, SCORE], key
                if table[at, STAMP] != stamp:
                    slots[i], replaced[count] = table[at, SLOT], key
                    count += 1
                    _remove(cells, mask, at)
            if not slots[i]:
                break
            free = evictable
        heap[free, 0], heap[free, 1] = scores[i], keys[i]
        _put(cells, mask, keys[i], slots[i], scores[i], stamp)
    for i in range(evictable, size):
        _push(heap, i, heap[i, 0], heap[i, 1])
    return count


@inlined
def _home(key: int, mask: int) -> Any:
    bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(bits >> np.uint64(30)) & mask


@inlined
def _locate(cells: Any, mask: int, key: int) -> int:
    """The cell that has the key, or the empty one where it belongs."""
    at = _home(key, mask)
    while cells[4 * at + KEY] != key and cells[4 * at + SLOT]:
        at = (at + 1) & mask
    return at


@inlined
def _put(cells: Any, mask: int, key: int, slot: int, score: int, stamp: int) -> None:
    at = 4 * _locate(cells, mask, key)
    cells[at + KEY], cells[at + SLOT], cells[at + SCORE], cells[at + STAMP] = key, slot, score, stamp


@inlined
def _remove(cells: Any, mask: int, gap: int) -> None:
    """Later cells move up into the gap where their search passes it, so that no tombstone is left."""
    at = (gap + 1) & mask
    while cells[4 * at + SLOT]:
        if (at - _home(cells[4 * at + KEY], mask)) & mask >= (at - gap) & mask:
            for column in range(4):
                cells[4 * gap + column] = cells[4 * at + column]
            gap = at
        at = (at + 1) & mask
    cells[4 * gap + SLOT] = 0


@inlined
def _push(heap: np.ndarray, at: int, score: int, key: int) -> None:
    while at and (score, key) < (heap[(at - 1) // 2, 0], heap[(at - 1) // 2, 1]):
        heap[at, 0], heap[at, 1] = heap[(at - 1) // 2, 0], heap[(at - 1) // 2, 1]
        at = (at - 1) // 2
    heap[at, 0], heap[at, 1] = score, key


@inlined
def _sink(heap: np.ndarray, size: int, score: int, key: int) -> None:
    """Put an entry in place of the top one."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and (heap[child + 1, 0], heap[child + 1, 1]) < (heap[child, 0], heap[child, 1])
        if (score, key) <= (heap[child, 0], heap[child, 1]):
            break
        heap[at, 0], heap[at, 1] = heap[child, 0], heap[child, 1]
        at = child
    heap[at, 0], heap[at, 1] = score, key

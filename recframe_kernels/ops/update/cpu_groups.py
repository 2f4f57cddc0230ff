"""Groups a step's gradient rows by the table row that they belong to, with a stable radix sort per table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from recframe_kernels.ops.jit import inlined, launch, owners, parallel_kernel, routine
from recframe_kernels.ops.layout import Gradient, address
from recframe_kernels.ops.simd import pointer

_DIGIT_BITS = 11  # the most; a pass's counters then fit the first-level cache
_SOURCE_COLUMNS = 10


class Groups(NamedTuple):
    """Table t owns groups `first[t]` to `first[t] + size[t]`. Group g sums entries `starts[g]` to `starts[g + 1]`."""

    first: np.ndarray
    size: np.ndarray
    owner: np.ndarray  # of each table; see jit.owners
    rows: np.ndarray  # the table row of each group, ascending within a table
    starts: np.ndarray
    places: np.ndarray  # where each entry's gradient lies in memory, in float32s from address 0
    factors: np.ndarray


def group(gradients: Sequence[Gradient]) -> Groups:
    sources: list[int] = []
    for t, gradient in enumerate(gradients):
        for (ids, offsets, weights), feature, values in gradient.contributions:
            sources += (t, ids.data_ptr(), address(offsets), address(weights), values.data_ptr(), *feature)
    rows = np.array([gradient.table.weight.shape[0] for gradient in gradients])
    return Groups(*launch(_group, np.array(sources, np.int64).reshape(-1, _SOURCE_COLUMNS), rows))


@parallel_kernel
def _group(threads: int, sources: np.ndarray, table_rows: np.ndarray) -> tuple[np.ndarray, ...]:
    first, count, owner, rows, starts, places, factors = _allocate(sources, len(table_rows), threads)
    for thread in prange(threads):
        for t in range(len(table_rows)):
            if thread == (owner[t] if owner[t] >= 0 else t % threads):
                begin, end = first[t], first[t + 1] - 1
                count[t] = _group_table(t, table_rows[t], sources, begin, end, rows, starts, places, factors)
    return first, count, owner, rows, starts, places, factors


@routine
def _allocate(sources: np.ndarray, tables: int, threads: int) -> tuple[np.ndarray, ...]:
    first = np.zeros(tables + 1, np.int64)
    for source in sources:
        t, _, offsets_address, _, _, first_bag, bags, _, _, _ = source
        offsets = pointer(offsets_address, np.int64)
        first[t + 1] += offsets[first_bag + bags] - offsets[first_bag] if offsets_address else bags
    owner = owners(first[1:], threads)
    for t in range(tables):
        first[t + 1] += first[t] + 1  # one more for the end of the table's last group
    size = first[tables]
    rows, starts, places = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    return first, np.empty(tables, np.int64), owner, rows, starts, places, np.empty(size, np.float32)


@routine
def _group_table(
    t: int,
    table_rows: int,
    sources: np.ndarray,
    begin: int,
    end: int,
    rows: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    factors: np.ndarray,
) -> int:
    size = end - begin
    keys, entry_places, entry_factors = np.empty(size, np.uint64), np.empty(size, np.int64), np.empty(size, np.float32)
    entry = 0
    for source in sources:
        if source[0] == t:
            entry = _list_entries(source, entry, keys, entry_places, entry_factors)
    keys = _sort(keys, table_rows)
    group, previous = begin, np.int64(-1)
    for k in range(size):
        row, unsorted = np.int64(keys[k] >> np.uint64(32)), np.uint32(keys[k])
        at, slot = np.uint64(begin + k), np.uint64(group)  # unsigned, so that numba tests no index for its sign
        places[at], factors[at] = entry_places[unsorted], entry_factors[unsorted]
        rows[slot], starts[slot] = row, at  # overwritten unless the row is a new one
        group += row != previous
        previous = row
    starts[group] = end
    return group - begin


@inlined
def _list_entries(source: np.ndarray, entry: int, keys: np.ndarray, places: np.ndarray, factors: np.ndarray) -> int:
    """Append one entry per id. Its key is (id, position in the list)."""
    _, ids_address, offsets_address, weights_address, values, first, bags, out_start, out_stride, mean = source
    ids, offsets = pointer(ids_address, np.int64), pointer(offsets_address, np.int64)
    weights = pointer(weights_address, np.float32)
    start = offsets[first] if offsets_address else first
    for bag in range(bags):
        end = offsets[first + bag + 1] if offsets_address else start + 1
        scale = np.float32(1) / np.float32(end - start) if mean else np.float32(1)
        for k in range(start, end):
            at = np.uint64(entry)
            keys[at] = ids[k] << 32 | entry
            places[at] = values // 4 + out_start + bag * out_stride
            factors[at] = scale * weights[k] if weights_address else scale
            entry += 1
        start = end
    return entry


@inlined
def _sort(keys: np.ndarray, table_rows: int) -> Any:
    bits = 1
    while table_rows > 1 << bits:
        bits += 1
    passes = -(-bits // _DIGIT_BITS)
    width = -(-bits // passes)
    other, counts, mask = np.empty_like(keys), np.empty(1 << width, np.uint32), np.uint64((1 << width) - 1)
    for digit in range(passes):
        shift = np.uint64(32 + digit * width)
        counts[:] = 0
        for key in keys:
            counts[key >> shift & mask] += np.uint32(1)
        position = 0
        for value in range(len(counts)):
            counts[value], position = position, position + counts[value]
        for key in keys:
            bucket = key >> shift & mask
            other[counts[bucket]] = key
            counts[bucket] += np.uint32(1)
        keys, other = other, keys
    return keys

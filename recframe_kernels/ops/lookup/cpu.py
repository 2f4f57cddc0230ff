from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from recframe_kernels.ops import clock as c
from recframe_kernels.ops.cpu_rows import (
    AHEAD,
    LINE,
    Table,
    are_ascending,
    are_within,
    catch_up,
    catch_up_terms,
    factor,
    open_table,
    prefetch_row,
    sum_rows,
)
from recframe_kernels.ops.jit import (
    ELEMENT_OF,
    inlined,
    launch,
    owners,
    parallel_kernel,
    routine,
    share,
    share_of_lists,
)
from recframe_kernels.ops.layout import SALT, Bags, Feature, Storage, address, fault_in
from recframe_kernels.ops.simd import LANES, first_lane, full, load, pointer, prefetch, store

_FEATURE = SALT + 1  # a job is a table's description followed by a Feature


def lookup(tables: Sequence[Storage], features: Sequence[Feature], bags: Bags, out: Tensor) -> None:
    jobs: dict[Any, list[int]] = defaultdict(list)
    for table, feature in zip(tables, features, strict=True):
        jobs[table.weight.dtype] += table.describe() + feature
    memory = (bags.ids.data_ptr(), bags.ids.numel(), address(bags.offsets), address(bags.weights), out.data_ptr())
    for dtype, flat in jobs.items():
        described = np.array(flat, np.int64).reshape(-1, _FEATURE + len(Feature._fields))
        if launch(_lookup, described, ELEMENT_OF[dtype], *memory):
            raise fault_in([(table.name, len(table.weight)) for table in tables], features, bags)


@parallel_kernel
def _lookup(
    threads: int, jobs: np.ndarray, element: np.ndarray, ids: int, count: int, offsets: int, weights: int, out: int
) -> int:
    """Returns the number of faults; the part of the batch that has one is not read."""
    faults = 0
    for thread in prange(threads):
        faults += _lookup_share(np.int64(thread), threads, jobs, element, ids, count, offsets, weights, out)
    return faults


@routine
def _lookup_share(
    thread: int,
    threads: int,
    jobs: np.ndarray,
    element: np.ndarray,
    ids_address: int,
    count: int,
    offsets_address: int,
    weights_address: int,
    out_address: int,
) -> int:
    ids, offsets = pointer(ids_address, np.int64), pointer(offsets_address, np.int64)
    out, factors = pointer(out_address, np.float32), (pointer(weights_address, np.float32), weights_address != 0)
    sizes = np.empty(len(jobs), np.int64)
    for j in range(len(jobs)):
        first, bags = jobs[j, _FEATURE], jobs[j, _FEATURE + 1]
        sizes[j] = offsets[first + bags] - offsets[first] if offsets_address else bags
    for j, owner in enumerate(owners(sizes, threads)):
        table = open_table(jobs[j], element)
        first, bags, out_start, out_stride, mean = jobs[j, _FEATURE:]
        # Threads that wrote neighbouring columns of a narrow result would fight over its cache lines.
        part, parts = (thread, threads) if owner < 0 or out_stride < 4 * LINE * threads else (thread - owner, 1)
        if not 0 <= part < parts:
            continue
        low, high = share(bags, part, parts)
        start, end = first + low, first + high
        if offsets_address:
            if not are_ascending(offsets, first, first + bags, count):
                return 1
            low, high = share_of_lists(offsets, first, bags, 1, part, parts)
            start, end = offsets[first + low], offsets[first + high]
        if end > count or not are_within(ids, start, end, table.rows):
            return 1
        last = end - 1
        for bag in range(low, high):
            end = offsets[first + bag + 1] if offsets_address else start + 1
            at = out_start + bag * out_stride
            prefetch_row(out, at + AHEAD // 2 * out_stride, table.dim)
            if table.lags:
                _sum_lagging_rows(out, at, table, ids, factors, start, end, last)
            else:
                sum_rows(out, at, table.weight, table.dim, table.dim, ids, factors, start, end, last)
            if mean and end - start > 1:
                for column in range(0, table.dim, LANES):
                    left = table.dim - column
                    store(out, at + column, left, load(out, at + column, left) / (end - start))
            start = end
    return 0


@inlined
def _sum_lagging_rows(out: Any, at: int, table: Table, ids: Any, factors: Any, start: int, end: int, last: int) -> None:
    dim, now, eps = table.dim, int(table.header[c.NOW]), np.float32(table.header[c.EPS])
    if start == end:
        for column in range(0, dim, LANES):
            store(out, at + column, dim - column, full(0.0))
    for k in range(start, end):
        coming, row = ids[min(k + AHEAD // 2, last)], ids[k]
        prefetch(table.last_step, coming)
        prefetch_row(table.weight, coming * dim, dim)
        prefetch_row(table.momentum, coming * dim, dim)
        prefetch_row(table.square, coming * dim, dim)
        terms = catch_up_terms(table, now, table.last_step[row])
        if dim == 1:  # first-order weights; a masked vector would cost several times as much
            weight = catch_up(
                first_lane(load(table.weight, row, 1)), table.momentum[row], table.square[row], terms, eps
            )
            out[at] = factor(factors, k) * weight + (out[at] if k > start else np.float32(0))
            continue
        for column in range(0, dim, LANES):
            i, left = row * dim + column, dim - column
            m, v = load(table.momentum, i, left), load(table.square, i, left)
            value = factor(factors, k) * catch_up(load(table.weight, i, left), m, v, terms, eps)
            store(out, at + column, left, value if k == start else value + load(out, at + column, left))

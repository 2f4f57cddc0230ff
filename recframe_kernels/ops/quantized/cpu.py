from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from recframe_kernels.ops.cpu_rows import AHEAD, are_ascending, are_within, factor
from recframe_kernels.ops.jit import inlined, launch, parallel_kernel, routine, share, share_of_lists
from recframe_kernels.ops.layout import Bags, Feature, address, fault_in
from recframe_kernels.ops.quantized import Packed
from recframe_kernels.ops.simd import (
    LANES,
    WIDE,
    full,
    full_wide,
    half_at,
    load_codes,
    load_wide_codes,
    pointer,
    prefetch,
    store,
)


def lookup(tables: Sequence[Packed], features: Sequence[Feature], bags: Bags, out: Tensor) -> None:
    cells: list[int] = []
    for (_, rows, dim, bits), feature in zip(tables, features, strict=True):
        cells += rows.data_ptr(), *rows.shape, dim, bits, *feature
    jobs = np.array(cells, np.int64).reshape(len(tables), -1)
    if launch(_lookup, jobs, bags.ids.data_ptr(), bags.ids.numel(), *map(address, bags[1:]), out.data_ptr()):
        raise fault_in([(table.name, len(table.rows)) for table in tables], features, bags)


@parallel_kernel
def _lookup(threads: int, jobs: np.ndarray, ids: int, count: int, offsets: int, weights: int, out: int) -> int:
    faults = 0
    for thread in prange(threads):
        faults += _lookup_share(np.int64(thread), threads, jobs, ids, count, offsets, weights, out)
    return faults


@routine
def _lookup_share(
    thread: int, threads: int, jobs: Any, at_ids: int, count: int, at_offsets: int, weights: int, at_out: int
) -> int:
    ids, offsets, out = pointer(at_ids, np.int64), pointer(at_offsets, np.int64), pointer(at_out, np.float32)
    factors = pointer(weights, np.float32), weights != 0
    for j in range(len(jobs)):
        table, rows, stride, dim, bits, first, bags, out_start, out_stride, mean = jobs[j]
        if at_offsets and not are_ascending(offsets, first, first + bags, count):
            return 1
        low, high = (
            share_of_lists(offsets, first, bags, 1, thread, threads) if at_offsets else share(bags, thread, threads)
        )
        start, last = (offsets[first + low], offsets[first + high]) if at_offsets else (first + low, first + high)
        if last > count or not are_within(ids, start, last, rows):
            return 1
        for bag in range(low, high):
            end = offsets[first + bag + 1] if at_offsets else start + 1
            at, scale = out_start + bag * out_stride, np.float32(1 / (end - start) if mean and end > start else 1)
            if bits == 8:  # with a constant, each branch is compiled for its own layout
                _pool(out, at, table, stride, dim, 8, ids, factors, start, end, last - 1, scale)
            else:
                _pool(out, at, table, stride, dim, 4, ids, factors, start, end, last - 1, scale)
            start = end
    return 0


@inlined
def _pool(out: Any, at: int, table: int, stride: int, dim: int, bits: int, *bag: Any) -> None:
    ids, factors, start, end, last, scale = bag
    column = 0
    while column < dim:
        is_wide, wide, narrow, biases = column + WIDE <= dim, full_wide(0.0), full(0.0), np.float32(0)
        for k in range(start, end):
            if column == 0:
                coming = pointer(table + ids[min(k + AHEAD, last)] * stride, np.uint8)
                for line in range(0, stride + 63, 64):
                    prefetch(coming, min(line, stride - 1))
            row = table + ids[k] * stride
            if bits == 8:
                step, bias = pointer(row + dim, np.float32)[0], pointer(row + dim, np.float32)[1]
            else:
                step, bias = half_at(row + stride - 4), half_at(row + stride - 2)
            step, biases = step * factor(factors, k), biases + bias * factor(factors, k)
            if is_wide:
                wide += step * load_wide_codes(row + column * bits // 8, WIDE, bits)
            else:
                narrow += step * load_codes(row + column * bits // 8, dim - column, bits)
        if is_wide:
            store(out, at + column, WIDE, (wide + biases) * scale)
        else:
            store(out, at + column, dim - column, (narrow + biases) * scale)
        column += WIDE if is_wide else LANES

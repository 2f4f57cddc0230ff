from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from recframe_kernels.ops import faults
from recframe_kernels.ops.cuda_launch import ELEMENT_OF, cdiv, describe, descriptor, layers_of, tiling, vector_width
from recframe_kernels.ops.cuda_rows import (
    BAD_ID,
    BAD_OFFSETS,
    CHUNK,
    DESCRIBED,
    LAST_STEP,
    MOMENTUM,
    NOW,
    ROWS,
    SQUARE,
    WEIGHT,
    bag_bounds,
    catch_up,
    load_rows,
    pointer,
    report,
    store_rows,
    sum_chunks,
    sum_segments,
)
from recframe_kernels.ops.layout import Bags, Feature, Storage

# A job is a table's description, a Feature, its layer of the partials, and the address for a bad id.
_FIRST_BAG, _BAGS, _OUT_START, _OUT_STRIDE, _MEAN, _LAYER, _RECORD, _JOB = (DESCRIBED + i for i in range(8))
_SPARE = 4  # a feature gets the programs for this many times the mean feature's work, and loops over any more


def lookup(tables: Sequence[Storage], features: Sequence[Feature], bags: Bags, out: Tensor) -> None:
    held = len(bags.ids) if bags.offsets is None else len(bags.offsets) - 1
    alike: dict[Any, list[tuple[Storage, Feature]]] = defaultdict(list)
    for table, feature in zip(tables, features, strict=True):
        if feature.first_bag + feature.bags > held:
            raise ValueError(f"Table {table.name!r} reads past the {held} bags. Do the offsets include the final end?")
        if feature.bags:
            alike[table.weight.dtype, table.weight.shape[1], table.clock if table.lags else None].append(
                (table, feature)
            )
    with torch.cuda.device_of(out):
        for (dtype, dim, clock), reads in alike.items():
            _launch(reads, bags, out, dtype, dim, clock and clock.tensor)
    faults.raise_known(out.device)


def _launch(
    reads: list[tuple[Storage, Feature]], bags: Bags, out: Tensor, dtype: torch.dtype, dim: int, clock: Tensor | None
) -> None:
    device, count = out.device, len(bags.ids)
    tables, features = zip(*reads, strict=True)
    described, layers = [describe(table) for table in tables], layers_of(features)
    jobs = tuple(
        (*row, *feature, layer, faults.bad_id_address(device, table.name, row[ROWS.value]))
        for table, row, feature, layer in zip(tables, described, features, layers, strict=True)
    )
    _, sizes, starts, strides, _ = zip(*features, strict=True)
    tile = tiling(dim, vector_width(described, dtype, (out.data_ptr() // 4, *starts, *strides)))
    arguments = (descriptor(jobs, device), *bags, count, clock, faults.flags(device))

    def grid(most: int, total: int) -> tuple[int, int]:
        return cdiv(min(most, cdiv(_SPARE * total, len(jobs))), tile["HEIGHT"]), len(jobs)

    partials, slots = None, count // CHUNK.value
    if slots and bags.offsets is not None and count >= len(bags.offsets):  # with an id a bag, it would not pay
        # Zeros, since bad offsets can leave a slot unfilled.
        partials = torch.zeros(max(layers) + 1, slots, dim, dtype=torch.float32, device=device)
        ends = torch.arange(CHUNK.value, count + 1, CHUNK.value, device=device)
        owners = torch.searchsorted(bags.offsets, ends)  # 1 + the bag of each slot's last entry
        _pool_chunks[grid(slots, slots)](*arguments, partials, owners, ELEMENT_OF[dtype], **tile)
    _pool[grid(max(sizes), sum(sizes))](*arguments, partials, out, ELEMENT_OF[dtype], **tile)


@triton.jit(do_not_specialize=["count"])
def _pool_chunks(
    jobs,
    ids,
    offsets,
    weights,
    count,
    clock,
    flags,
    partials,
    owners,
    ELEMENT: tl.constexpr,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    job, columns = jobs + tl.program_id(1) * _JOB, tl.arange(0, WIDTH)
    source = ids, weights, clock, _open_table(job, ELEMENT)
    first_bag = tl.load(job + _FIRST_BAG)
    end_bag = first_bag + tl.load(job + _BAGS)
    partials += tl.load(job + _LAYER) * (count // CHUNK) * DIM
    low = tl.minimum(tl.maximum(tl.load(offsets + first_bag), 0), count) // CHUNK
    high = tl.minimum(tl.load(offsets + end_bag), count) // CHUNK
    for first in range(low + tl.program_id(0) * HEIGHT, high, tl.num_programs(0) * HEIGHT):
        slot = tl.arange(0, HEIGHT).to(tl.int64) + first
        bag = tl.load(owners + slot, slot < high, 0) - 1
        start, length, _ = bag_bounds(offsets, bag, (bag >= first_bag) & (bag < end_bag), count)
        _report_ids(job, flags, sum_chunks(_row, source, partials, slot, start, length, columns, DIM, VECTOR))


@triton.jit(do_not_specialize=["count"])
def _pool(
    jobs,
    ids,
    offsets,
    weights,
    count,
    clock,
    flags,
    partials,
    out,
    ELEMENT: tl.constexpr,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    job, columns = jobs + tl.program_id(1) * _JOB, tl.arange(0, WIDTH)
    source = ids, weights, clock, _open_table(job, ELEMENT)
    first_bag, bags, mean = tl.load(job + _FIRST_BAG), tl.load(job + _BAGS), tl.load(job + _MEAN)
    out, stride = out + tl.load(job + _OUT_START), tl.load(job + _OUT_STRIDE)
    if partials is not None:
        partials += tl.load(job + _LAYER) * (count // CHUNK) * DIM
    for first in range(tl.program_id(0).to(tl.int64) * HEIGHT, bags, tl.num_programs(0).to(tl.int64) * HEIGHT):
        bag = tl.arange(0, HEIGHT).to(tl.int64) + first
        live = bag < bags
        if offsets is None:
            total, bad_ids = _row(source, first_bag + bag, live, columns, DIM, VECTOR)
        else:
            start, length, bad = bag_bounds(offsets, first_bag + bag, live, count)
            total, bad_ids = sum_segments(_row, source, partials, start, length, columns, DIM, VECTOR)
            if mean != 0:
                total = tl.div_rn(total, tl.maximum(length, 1).to(tl.float32)[:, None])
            report(flags + BAD_OFFSETS, 1, bad)
        store_rows(out + bag * stride, total, live, columns, DIM, VECTOR)
        _report_ids(job, flags, bad_ids)


@triton.jit
def _open_table(job, ELEMENT: tl.constexpr):
    state = pointer(job + MOMENTUM, tl.float32), pointer(job + SQUARE, tl.float32), pointer(job + LAST_STEP, tl.int32)
    return pointer(job + WEIGHT, ELEMENT), tl.load(job + ROWS), state


@triton.jit
def _row(source, entry, live, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    ids, weights, clock, table = source
    weight, rows, state = table
    row = tl.load(ids + entry, live, 0)
    inside = row.to(tl.uint64) < rows.to(tl.uint64)
    live &= inside
    values = load_rows(weight + row * DIM, live, columns, DIM, VECTOR)
    if clock is not None:
        momentum, square, last_step = state
        now = tl.load(clock + NOW).to(tl.int32)
        then = tl.where(live, tl.load(last_step + row, live), now)
        moves = (then > 0) & (then < now)  # which spares the hot rows and the untouched ones two reads
        m = load_rows(momentum + row * DIM, moves, columns, DIM, VECTOR)
        v = load_rows(square + row * DIM, moves, columns, DIM, VECTOR)
        values = catch_up(values, m, v, clock, now, then)
    if weights is not None:
        values *= tl.load(weights + entry, live, 0.0)[:, None]
    return values, tl.where(inside, 0, row)


@triton.jit
def _report_ids(job, flags, bad_ids):
    report(pointer(job + _RECORD, tl.int64), bad_ids, bad_ids != 0)
    report(flags + BAD_ID, 1, bad_ids != 0)

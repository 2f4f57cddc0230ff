"""The kernels that sum each segment's gradient rows, and update the table's row with the sum or hand it out.

Each serves the tables from `first_table` to `end_table`, and passes over the segments of the others.
"""

# ruff: noqa: SIM109  # Triton has no `in`

import triton
import triton.language as tl

from recframe_kernels.ops import clock as c
from recframe_kernels.ops.cuda_rows import (
    CHUNK,
    COLUMNS,
    DESCRIBED,
    EPS,
    HEADER,
    LAST_STEP,
    MOMENTUM,
    NOW,
    SQUARE,
    WEIGHT,
    catch_up,
    load_rows,
    pointer,
    store_rows,
    sum_chunks,
    sum_segments,
)
from recframe_kernels.ops.update import Rule

_SALT, _TABLE = DESCRIBED, DESCRIBED + 1  # a table is its description and its salt
_LR, _BETA1, _BETA2, _L2, _DECAY, _CORRECTION1, _CORRECTION2, _POWER1, _POWER2 = map(
    tl.constexpr, (c.LR, c.BETA1, c.BETA2, c.L2, c.DECAY, c.CORRECTION1, c.CORRECTION2, c.POWER1, c.POWER2)
)
_SGD, _ADAGRAD, _ROWWISE_ADAGRAD, _RMSPROP, _ADAM, _SPARSE_ADAM, _PARTIAL_ROWWISE_ADAM = (
    tl.constexpr(int(rule)) for rule in Rule
)
_VARYING = ["id_bits", "first_table", "end_table"]


@triton.jit(do_not_specialize=["slots", *_VARYING])
def sum_long_segments(
    keys,
    starts,
    segment_of,
    slots,
    addresses,
    factors,
    partials,
    id_bits,
    first_table,
    end_table,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    slot = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)
    last = tl.minimum(slot, slots - 1) * CHUNK + (CHUNK - 1)
    table, segment = tl.load(keys + last) >> id_bits, tl.load(segment_of + last)
    start, length = _extent(starts, segment, (slot < slots) & (table >= first_table) & (table < end_table))
    sum_chunks(_gradient, (addresses, factors), partials, slot, start, length, tl.arange(0, WIDTH), DIM, VECTOR)


@triton.jit(do_not_specialize=_VARYING, do_not_specialize_on_alignment=["count"])
def collect_rows(
    keys,
    starts,
    count,
    addresses,
    factors,
    partials,
    id_bits,
    first_table,
    end_table,
    dense,
    shifts,
    ids,
    sums,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    columns, total = tl.arange(0, WIDTH), tl.load(count).to(tl.int64)
    for first in range(tl.program_id(0) * HEIGHT, total, tl.num_programs(0) * HEIGHT):
        segment = tl.arange(0, HEIGHT).to(tl.int64) + first
        table, row, start, length, live = _open(keys, starts, segment, total, id_bits, first_table, end_table)
        g = _sum((addresses, factors), partials, dense, row, start, length, live, columns, DIM, VECTOR)
        place = segment + tl.load(shifts + (table - first_table))
        tl.store(ids + place, row, live)
        store_rows(sums + place * DIM, g, live, columns, DIM, VECTOR)


@triton.jit(do_not_specialize=_VARYING, do_not_specialize_on_alignment=["count"])
def update_rows(
    keys,
    starts,
    count,
    addresses,
    factors,
    partials,
    id_bits,
    first_table,
    end_table,
    dense,
    tables,
    clock,
    scale,
    RULE: tl.constexpr,
    LAGS: tl.constexpr,
    ELEMENT: tl.constexpr,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    ROWWISE: tl.constexpr = RULE == _ROWWISE_ADAGRAD or RULE == _PARTIAL_ROWWISE_ADAM
    HAS_MOMENTUM: tl.constexpr = RULE == _ADAM or RULE == _SPARSE_ADAM or RULE == _PARTIAL_ROWWISE_ADAM
    HAS_HISTORY: tl.constexpr = RULE == _ADAM or RULE == _RMSPROP
    columns, total = tl.arange(0, WIDTH), tl.load(count).to(tl.int64)
    now, l2, eps = tl.load(clock + NOW).to(tl.int32), _setting(clock + _L2), _setting(clock + EPS)
    rate = tl.div_rn(_setting(clock + _LR), _setting(clock + _CORRECTION1))
    root_scale = tl.div_rn(1.0, _setting(clock + _CORRECTION2)) if HAS_MOMENTUM else 1.0
    kept = (1 - tl.load(clock + _LR) * tl.load(clock + _DECAY)).to(tl.float32)
    fresh1, fresh2 = (1 - tl.load(clock + _BETA1)).to(tl.float32), (1 - tl.load(clock + _BETA2)).to(tl.float32)
    if RULE == _SPARSE_ADAM:  # torch.optim.SparseAdam adds eps before the bias correction
        eps *= root_scale

    for first in range(tl.program_id(0) * HEIGHT, total, tl.num_programs(0) * HEIGHT):
        segment = tl.arange(0, HEIGHT).to(tl.int64) + first
        index, row, start, length, live = _open(keys, starts, segment, total, id_bits, first_table, end_table)
        table = tables + index * _TABLE

        # The state is asked for first, so that it arrives while the gradients are summed.
        weight = pointer(table + WEIGHT, ELEMENT) + row * DIM
        w = load_rows(weight, live, columns, DIM, VECTOR)
        if ROWWISE:
            square = pointer(table + SQUARE, tl.float32) + row
            v = tl.load(square, live, 0.0)[:, None]
        elif RULE != _SGD:
            square = pointer(table + SQUARE, tl.float32) + row * DIM
            v = load_rows(square, live, columns, DIM, VECTOR)
        if HAS_MOMENTUM:
            momentum = pointer(table + MOMENTUM, tl.float32) + row * DIM
            m = load_rows(momentum, live, columns, DIM, VECTOR)
        if HAS_HISTORY:
            last_step = pointer(table + LAST_STEP, tl.int32) + row
            then = tl.load(last_step, live, 0)
        g = _sum((addresses, factors), partials, dense, row, start, length, live, columns, DIM, VECTOR)
        if scale is not None:
            g *= tl.load(scale)

        if HAS_HISTORY:  # the moments also fade for the steps that the row sat out
            powers = clock + HEADER + (now + 1 - then).to(tl.int64) * COLUMNS
            old1, old2 = _setting(powers + _POWER1)[:, None], _setting(powers + _POWER2)[:, None]
        else:
            old1, old2 = _setting(clock + _BETA1), _setting(clock + _BETA2)
        if LAGS:
            w = catch_up(w, m, v, clock, now, then)
        g += l2 * w
        move = g
        if HAS_MOMENTUM:
            m = old1 * m + fresh1 * g
            move = m
        if RULE != _SGD:
            g2 = tl.sum(g * g, 1, keep_dims=True) / DIM if ROWWISE else g * g
            v = v + g2 if RULE == _ADAGRAD or RULE == _ROWWISE_ADAGRAD else old2 * v + fresh2 * g2
            move /= tl.sqrt(v) * root_scale + eps
        w = kept * w - rate * move
        if tl.float32 != ELEMENT:
            w = _round_randomly(w, tl.load(table + _SALT), now, row * DIM, columns, ELEMENT)

        tl.debug_barrier()  # several warps read a row's scalars, so none may write before all have read
        store_rows(weight, w, live, columns, DIM, VECTOR)
        if ROWWISE:
            tl.store(square[:, None], v, live[:, None])
        elif RULE != _SGD:
            store_rows(square, v, live, columns, DIM, VECTOR)
        if HAS_MOMENTUM:
            store_rows(momentum, m, live, columns, DIM, VECTOR)
        if HAS_HISTORY:
            tl.store(last_step, now + 1, live)


@triton.jit
def _setting(cell):
    return tl.load(cell).to(tl.float32)


@triton.jit
def _extent(starts, segment, live):
    start = tl.load(starts + segment, live, 0)
    return start, tl.load(starts + segment + 1, live, 0) - start


@triton.jit
def _open(keys, starts, segment, count, id_bits, first_table, end_table):
    """(table, id, start, length, whether it is to be served). The table is a valid index in any case."""
    key = tl.load(keys + segment, segment < count, -1)
    start, length = _extent(starts, segment, segment < count)
    table = key >> id_bits
    live = (table >= first_table) & (table < end_table)
    row = (key - (table << id_bits)).to(tl.int64)
    return tl.where(live, table, first_table), row, start, tl.where(live, length, 0), live


@triton.jit
def _sum(source, partials, dense, row, start, length, live, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    total, _ = sum_segments(_gradient, source, partials, start, length, columns, DIM, VECTOR)
    if dense is not None:
        total += load_rows(dense + row * DIM, live, columns, DIM, VECTOR)
    return total


@triton.jit
def _gradient(source, entry, live, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    addresses, factors = source
    firsts = tl.load(addresses + entry, live, 0).to(tl.pointer_type(tl.float32))
    values = load_rows(firsts, live, columns, DIM, VECTOR)
    if factors is not None:
        values *= tl.load(factors + entry, live, 0.0)[:, None]
    return values, tl.zeros_like(entry)


@triton.jit
def _round_randomly(w, salt, now, firsts, columns, ELEMENT: tl.constexpr):
    """Add a random fraction of the last bit that ELEMENT keeps, and cut off the rest."""
    LOST: tl.constexpr = 23 - ELEMENT.fp_mantissa_width
    seed = _mix(_mix(salt.to(tl.uint32) ^ _mix(now.to(tl.uint32))) + (firsts >> 32).to(tl.uint32))
    noise = _mix(_mix(seed + firsts.to(tl.uint32))[:, None] + columns.to(tl.uint32)[None, :]) >> (32 - LOST)
    cut = ((w.to(tl.uint32, bitcast=True) + noise) >> LOST) << LOST
    return tl.where(w == w, cut.to(tl.float32, bitcast=True), w)  # the noise would carry a GPU's NaN over to -0


@triton.jit
def _mix(x):
    """MurmurHash3's finalizer, on uint32."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)

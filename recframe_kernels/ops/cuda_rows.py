"""Triton functions that the lookup and the update share: row access, catching up, and sums in a fixed order.

A program works on a tile [HEIGHT, WIDTH]: one segment of entries a row (a bag's ids, or an id's gradients), all walked
in step. So that no long segment holds its program up, an earlier launch sums each whole CHUNK of it, counted from the
segment's start, into `partials`. Chunks do not overlap, so the one that starts at entry e can have slot e // CHUNK.
"""

import triton
import triton.language as tl

from recframe_kernels.ops import clock as c
from recframe_kernels.ops import faults, layout

# Kernels take globals only as constexprs, which also makes their values part of the key of the compile cache.
WEIGHT, ROWS, MOMENTUM, SQUARE, LAST_STEP, DESCRIBED = map(
    tl.constexpr, (layout.WEIGHT, layout.ROWS, layout.MOMENTUM, layout.SQUARE, layout.LAST_STEP, layout.CLOCK)
)
NOW, EPS, HEADER, COLUMNS, SUM_A, SUM_B, LOG_KEPT = map(
    tl.constexpr, (c.NOW, c.EPS, c.HEADER, c.COLUMNS, c.SUM_A, c.SUM_B, c.LOG_KEPT)
)
BAD_ID, BAD_OFFSETS, BAD_COLUMN = map(tl.constexpr, (faults.BAD_ID, faults.BAD_OFFSETS, faults.BAD_COLUMN))
CHUNK = tl.constexpr(64)
_UNROLL = tl.constexpr(4)  # entries of a segment whose loads are in flight together


@triton.jit
def pointer(cell, ELEMENT: tl.constexpr):
    """The address that a descriptor's cell holds."""
    return tl.load(cell).to(tl.pointer_type(ELEMENT))


@triton.jit
def spread(firsts, columns, VECTOR: tl.constexpr):
    """Pointers [HEIGHT, WIDTH] to the rows at `firsts`. The compiler widens accesses only if told their alignment."""
    size: tl.constexpr = firsts.dtype.element_ty.primitive_bitwidth // 8
    return tl.multiple_of(firsts[:, None] + columns[None, :], [size, size * VECTOR])


@triton.jit
def load_rows(firsts, live, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    """float32 [HEIGHT, WIDTH], with zeros for padding and for rows that are not live."""
    return tl.load(spread(firsts, columns, VECTOR), live[:, None] & (columns < DIM)[None, :], 0.0).to(tl.float32)


@triton.jit
def store_rows(firsts, values, live, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    tl.store(spread(firsts, columns, VECTOR), values, live[:, None] & (columns < DIM)[None, :])


@triton.jit
def catch_up(w, m, v, clock, now, then):
    """Rows last updated at steps `then` [HEIGHT], as dense Adam would have them now. See clock.py."""
    past = clock + HEADER + then.to(tl.int64) * COLUMNS
    a, b = tl.load(past + SUM_A).to(tl.float32), tl.load(past + SUM_B).to(tl.float32)
    log_kept = tl.load(clock + HEADER + now.to(tl.int64) * COLUMNS + LOG_KEPT) - tl.load(past + LOG_KEPT)
    moves = a > 0
    ratio, eps = a / tl.where(moves, b, 1.0), tl.where(moves, tl.load(clock + EPS).to(tl.float32), 1.0)
    moved = a[:, None] * m / (tl.sqrt(v) * ratio[:, None] + eps[:, None])
    return tl.exp(log_kept.to(tl.float32))[:, None] * (w - tl.where(moves[:, None], moved, 0.0))


@triton.jit
def bag_bounds(offsets, bag, live, count):
    """(start, length, whether the offsets are bad). A bag that is not within the `count` entries is empty."""
    start, end = tl.load(offsets + bag, live, 0), tl.load(offsets + bag + 1, live, 0)
    bad = (start < 0) | (end < start) | (end > count)
    return tl.where(bad, 0, start), tl.where(bad, 0, end - start), bad


@triton.jit
def report(record, values, bad):
    """Leave one of the values that are `bad` in a record of faults.py."""
    tl.store(record + tl.zeros(bad.shape, tl.int32), values, bad)


# TERM(source, entries, live, columns, DIM, VECTOR) gives the entries' rows, and for each a bad id that it masked or 0.


@triton.jit
def sum_chunks(
    TERM: tl.constexpr, source, partials, slot, start, length, columns, DIM: tl.constexpr, VECTOR: tl.constexpr
):
    """Fill each slot whose last entry is in a whole chunk of the given segment. Returns the bad ids."""
    before = slot * CHUNK + (CHUNK - 1) - start
    skipped = before // CHUNK * CHUNK
    whole = (before >= 0) & (skipped + CHUNK <= length)
    size = tl.where(whole, CHUNK, 0)
    total, bad = _sum_terms(TERM, source, start + skipped, size, tl.max(size, 0), columns, DIM, VECTOR)
    store_rows(partials + slot.to(tl.int64) * DIM, total, whole, columns, DIM, VECTOR)
    return bad


@triton.jit
def sum_segments(TERM: tl.constexpr, source, partials, start, length, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    """(sums, bad ids). With no partials, every entry is read here."""
    longest = tl.max(length, 0)
    if partials is None:
        total, bad = _sum_terms(TERM, source, start, length, longest, columns, DIM, VECTOR)
    else:
        chunks, rest = length // CHUNK, length % CHUNK
        steps = tl.minimum(longest, CHUNK - 1)
        total, bad = _sum_terms(TERM, source, start + chunks * CHUNK, rest, steps, columns, DIM, VECTOR)
        if longest >= CHUNK:
            total += _sum_terms(_partial, partials, start // CHUNK, chunks, longest // CHUNK, columns, DIM, VECTOR)[0]
    return total, bad


@triton.jit
def _sum_terms(TERM: tl.constexpr, source, start, length, longest, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    total, bad = TERM(source, start, length > 0, columns, DIM, VECTOR)  # most segments end here
    for step in range(1, longest, _UNROLL):
        part = tl.zeros_like(total)
        for k in tl.static_range(_UNROLL):
            term, masked = TERM(source, start + step + k, length > step + k, columns, DIM, VECTOR)
            part += term
            bad = tl.where(masked != 0, masked, bad)
        total += part
    return total, bad


@triton.jit
def _partial(partials, slot, live, columns, DIM: tl.constexpr, VECTOR: tl.constexpr):
    return load_rows(partials + slot.to(tl.int64) * DIM, live, columns, DIM, VECTOR), tl.zeros_like(slot)

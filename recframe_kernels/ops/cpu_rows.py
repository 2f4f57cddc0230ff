"""Row access that the CPU lookup and update share. Both are bound by memory latency, so everything is prefetched."""

import math
from typing import Any, NamedTuple

import numpy as np

from recframe_kernels.ops import clock as c
from recframe_kernels.ops import layout
from recframe_kernels.ops.jit import inlined
from recframe_kernels.ops.simd import LANES, WIDE, full, full_wide, load, load_wide, pointer, prefetch, sqrt, store

AHEAD = 32  # rows between a prefetch and its use
LINE = 16  # float32s in a cache line
_TINY = np.float32(1e-37)  # keeps 0 / 0 out with no branch, and changes no other quotient
_RUN = 64  # rows added one by one before their sum joins the total, which keeps long sums accurate


class Table(NamedTuple):
    """Storage.describe() with its addresses as pointers."""

    weight: Any
    rows: int
    dim: int
    momentum: Any
    square: Any
    last_step: Any
    header: Any
    history: Any
    lags: bool


@inlined
def open_table(description: np.ndarray, element: np.ndarray) -> Table:
    return Table(
        pointer(description[layout.WEIGHT], element),
        description[layout.ROWS],
        description[layout.DIM],
        pointer(description[layout.MOMENTUM], np.float32),
        pointer(description[layout.SQUARE], np.float32),
        pointer(description[layout.LAST_STEP], np.int32),
        pointer(description[layout.CLOCK], np.float64),
        pointer(description[layout.CLOCK] + 8 * c.HEADER, np.float64),
        description[layout.LAGS] != 0,
    )


@inlined
def prefetch_row(memory: Any, start: int, dim: int) -> None:
    prefetch(memory, start)
    for column in range(LINE, dim, LINE):
        prefetch(memory, start + column)
    prefetch(memory, start + dim - 1)  # a row need not start at a line, as in a gradient from numpy


@inlined
def are_ascending(offsets: Any, first: int, last: int, count: int) -> bool:
    ascending = offsets[first] >= 0 and offsets[last] <= count
    for k in range(first, last):
        ascending &= offsets[k] <= offsets[k + 1]
    return ascending


@inlined
def are_within(ids: Any, start: int, end: int, rows: int) -> bool:
    largest = np.uint64(0)
    for k in range(start, end):
        largest = max(largest, np.uint64(ids[k]))
    return bool(largest < np.uint64(rows))


@inlined
def factor(factors: tuple[Any, bool], k: int) -> Any:
    """`factors` is (pointer, whether there are any)."""
    return factors[0][k] if factors[1] else np.float32(1)


@inlined
def sum_rows(
    out: Any, at: int, source: Any, stride: int, dim: int, rows: Any, factors: Any, start: int, end: int, last: int
) -> None:
    """out[at : at + dim] = the sum over k in [start, end) of factors[k] * source[rows[k] * stride :][:dim].

    `rows[last]` bounds the look ahead.
    """
    if end - start == 1:  # the commonest case needs no sum
        prefetch_row(source, rows[min(start + AHEAD, last)] * stride, dim)
        for column in range(0, dim, LANES):
            row = load(source, rows[start] * stride + column, dim - column)
            store(out, at + column, dim - column, factor(factors, start) * row)
        return
    column = 0
    while column + WIDE <= dim:
        wide = full_wide(0.0)
        for run in range(start, end, _RUN):
            partial = full_wide(0.0)
            for k in range(run, min(run + _RUN, end)):
                coming = rows[min(k + AHEAD, last)] * stride + column
                for line in range(0, WIDE, LINE):
                    prefetch(source, coming + line)
                prefetch(source, coming + WIDE - 1)
                partial += factor(factors, k) * load_wide(source, rows[k] * stride + column, WIDE)
            wide += partial
        store(out, at + column, WIDE, wide)
        column += WIDE
    while column < dim:
        narrow, left = full(0.0), dim - column
        for run in range(start, end, _RUN):
            part = full(0.0)
            for k in range(run, min(run + _RUN, end)):
                coming = rows[min(k + AHEAD, last)] * stride + column
                prefetch(source, coming)
                prefetch(source, coming + min(left, LANES) - 1)
                part += factor(factors, k) * load(source, rows[k] * stride + column, left)
            narrow += part
        store(out, at + column, left, narrow)
        column += LANES


@inlined
def catch_up_terms(table: Table, now: int, then: int) -> tuple[Any, Any, Any]:
    """(kept, a, a / b) of clock.py, for a row last updated at step `then`."""
    past = then * c.COLUMNS
    a, b = np.float32(table.history[past + c.SUM_A]), np.float32(table.history[past + c.SUM_B])
    log_kept = table.history[now * c.COLUMNS + c.LOG_KEPT] - table.history[past + c.LOG_KEPT]
    return np.float32(math.exp(log_kept) if log_kept else 1.0), a, a / (b + _TINY)


@inlined
def catch_up(w: Any, m: Any, v: Any, terms: tuple[Any, Any, Any], eps: Any) -> Any:
    kept, a, ratio = terms
    return kept * (w - a * m / (sqrt(v) * ratio + (eps + _TINY)))

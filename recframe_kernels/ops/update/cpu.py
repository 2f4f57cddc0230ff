from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from recframe_kernels.ops import clock as c
from recframe_kernels.ops.cpu_rows import AHEAD, Table, catch_up, catch_up_terms, open_table, prefetch_row, sum_rows
from recframe_kernels.ops.jit import ELEMENT_OF, inlined, launch, parallel_kernel, routine, share, share_of_lists
from recframe_kernels.ops.layout import DIM, MOMENTUM, SALT, Gradient, address
from recframe_kernels.ops.simd import LANES, full, load, pointer, prefetch, round_randomly, sqrt, store, total
from recframe_kernels.ops.update import Rule
from recframe_kernels.ops.update.cpu_groups import Groups, group

# A job is a table's description followed by these. With SUMS set, the sums go there and the table is left alone.
_DENSE, _EVERY_ROW, _SUMS = range(SALT + 1, SALT + 4)
_ROW_COST = 4  # of updating a row, in gradient rows summed


def update(rule: Rule, gradients: Sequence[Gradient], scale: Tensor | None) -> None:
    by_dtype: dict[torch.dtype, list[Gradient]] = defaultdict(list)
    for gradient in gradients:
        by_dtype[gradient.table.weight.dtype].append(gradient)
    for dtype, alike in by_dtype.items():
        jobs = _jobs(alike, [None] * len(alike))
        launch(_update, int(rule), 1.0 if scale is None else scale.item(), jobs, ELEMENT_OF[dtype], *group(alike))


def sum_duplicates(gradients: Sequence[Gradient]) -> list[tuple[Tensor, Tensor]]:
    groups, results = group(gradients), []
    for gradient, first, count in zip(gradients, groups.first.tolist(), groups.size.tolist(), strict=False):
        rows, dim = gradient.table.weight.shape
        ids = torch.arange(rows) if gradient.every_row else torch.from_numpy(groups.rows[first : first + count])
        results.append((ids, torch.empty(ids.numel(), dim, dtype=torch.float32)))
    launch(_update, -1, 1.0, _jobs(gradients, [sums for _, sums in results]), ELEMENT_OF[torch.float32], *groups)
    return results


def _jobs(gradients: Sequence[Gradient], sums: Sequence[Tensor | None]) -> np.ndarray:
    flat: list[int] = []
    for gradient, out in zip(gradients, sums, strict=True):
        flat += (*gradient.table.describe(), address(gradient.dense), gradient.every_row, address(out))
    return np.array(flat, np.int64).reshape(len(gradients), -1)


class _Step(NamedTuple):
    """The clock's header in float32, so that it stays in registers."""

    rule: int
    now: int
    seed: int
    scale: Any
    l2: Any
    rate: Any  # lr, with Adam's first bias correction
    eps: Any
    kept: Any
    fresh1: Any  # 1 - beta1
    fresh2: Any
    beta1: Any
    beta2: Any
    root_scale: Any  # Adam's second bias correction


@parallel_kernel
def _update(
    threads: int,
    rule: int,
    scale: float,
    jobs: np.ndarray,
    element: np.ndarray,
    first: np.ndarray,
    count: np.ndarray,
    owner: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    factors: np.ndarray,
) -> None:
    for thread in prange(threads):
        _update_share(
            np.int64(thread), threads, rule, scale, jobs, element, first, count, owner, rows, starts, places, factors
        )


@routine
def _update_share(
    thread: int, threads: int, rule: int, scale: float, jobs: np.ndarray, element: Any, *arrays: Any
) -> None:
    groups = Groups(*arrays)
    rows, starts = pointer(groups.rows.ctypes.data, np.int64), pointer(groups.starts.ctypes.data, np.int64)
    places = pointer(groups.places.ctypes.data, np.int64)
    factors = (pointer(groups.factors.ctypes.data, np.float32), True)
    for t in range(len(jobs)):
        job, owner = jobs[t], groups.owner[t]
        part, parts = (thread, threads) if owner < 0 or job[_EVERY_ROW] else (thread - owner, 1)
        if not 0 <= part < parts:
            continue
        table, dim, every_row = open_table(job, element), job[DIM], job[_EVERY_ROW]
        dense, sums = pointer(job[_DENSE], np.float32), pointer(job[_SUMS], np.float32)
        step = _read_step(table, rule, scale, job[SALT])
        g = np.empty(dim + LANES, np.float32)
        first, end = groups.first[t], groups.first[t] + groups.size[t]
        last_entry = starts[end] - 1
        if every_row:
            low, high = share(table.rows, part, parts)
            current = first + np.searchsorted(groups.rows[first:end], low)
        else:
            low, high = share_of_lists(starts, first, end - first, _ROW_COST, part, parts)
            current = first + low
        for i in range(low, high):
            row = i if every_row else rows[current]
            start = stop = 0
            if current < end and rows[current] == row:
                start, stop = starts[current], starts[current + 1]
                current += 1
            sum_rows(g, 0, pointer(0, np.float32), 1, dim, places, factors, start, stop, last_entry)
            if job[_DENSE]:
                for column in range(0, dim, LANES):
                    store(g, column, LANES, load(g, column, LANES) + load(dense, row * dim + column, dim - column))
            if rule < 0:
                for column in range(0, dim, LANES):
                    store(sums, i * dim + column, dim - column, load(g, column, dim - column))
                continue
            if not every_row:
                _prefetch_state(table, rule, job[MOMENTUM] != 0, rows[min(current + AHEAD // 2, end - 1)])
            _update_row(table, step, row, g)


@inlined
def _read_step(table: Table, rule: int, scale: float, salt: int) -> _Step:
    f32 = np.float32
    if rule < 0:
        return _Step(rule, 0, 0, f32(0), f32(0), f32(0), f32(0), f32(0), f32(0), f32(0), f32(0), f32(0), f32(0))
    header = table.header
    now, lr, beta1, beta2 = int(header[c.NOW]), header[c.LR], header[c.BETA1], header[c.BETA2]
    return _Step(
        rule,
        now,
        salt + now * 0x632BE5AB,
        f32(scale),
        f32(header[c.L2]),
        f32(lr / header[c.CORRECTION1]),
        f32(header[c.EPS] / header[c.CORRECTION2] if rule == Rule.SPARSE_ADAM else header[c.EPS]),
        f32(1 - lr * header[c.DECAY]),
        f32(1 - beta1),
        f32(1 - beta2),
        f32(beta1),
        f32(beta2),
        f32(1 / header[c.CORRECTION2]),
    )


@inlined
def _prefetch_state(table: Table, rule: int, has_momentum: bool, row: int) -> None:
    prefetch_row(table.weight, row * table.dim, table.dim)
    if rule != Rule.SGD:
        width = 1 if _is_rowwise(rule) else table.dim
        prefetch_row(table.square, row * width, width)
    if has_momentum:
        prefetch_row(table.momentum, row * table.dim, table.dim)
    if rule == Rule.ADAM or rule == Rule.RMSPROP:
        prefetch(table.last_step, row)


@inlined
def _is_rowwise(rule: int) -> bool:
    return rule == Rule.ROWWISE_ADAGRAD or rule == Rule.PARTIAL_ROWWISE_ADAM


@inlined
def _update_row(table: Table, step: _Step, row: int, gradient: np.ndarray) -> None:
    rule, dim, weight = step.rule, table.dim, table.weight
    old1, old2 = step.beta1, step.beta2  # what is left of the moments after this step and any skipped ones
    terms = (np.float32(1), np.float32(0), np.float32(0))
    if rule == Rule.ADAM or rule == Rule.RMSPROP:
        then = table.last_step[row]
        table.last_step[row] = step.now + 1
        old1 = np.float32(table.history[(step.now + 1 - then) * c.COLUMNS + c.POWER1])
        old2 = np.float32(table.history[(step.now + 1 - then) * c.COLUMNS + c.POWER2])
        if table.lags:
            terms = catch_up_terms(table, step.now, then)

    row_rate = step.rate
    if _is_rowwise(rule):
        squares = full(0.0)
        for column in range(0, dim, LANES):
            g = step.scale * load(gradient, column, dim - column)
            if step.l2:
                g += step.l2 * load(weight, row * dim + column, dim - column)
            squares += g * g
        mean, before = total(squares) / np.float32(dim), table.square[row]
        table.square[row] = after = (
            before + mean if rule == Rule.ROWWISE_ADAGRAD else old2 * before + step.fresh2 * mean
        )
        row_rate /= np.sqrt(after) * step.root_scale + step.eps

    for column in range(0, dim, LANES):
        i, left = row * dim + column, dim - column
        w, g = load(weight, i, left), step.scale * load(gradient, column, left)
        if rule == Rule.ADAM or rule == Rule.SPARSE_ADAM:
            m, v = load(table.momentum, i, left), load(table.square, i, left)
            w = catch_up(w, m, v, terms, step.eps)
            g += step.l2 * w
            m, v = old1 * m + step.fresh1 * g, old2 * v + step.fresh2 * g * g
            store(table.momentum, i, left, m)
            store(table.square, i, left, v)
            w = step.kept * w - step.rate * m / (sqrt(v) * step.root_scale + step.eps)
        else:
            g += step.l2 * w
            if rule == Rule.PARTIAL_ROWWISE_ADAM:
                g = old1 * load(table.momentum, i, left) + step.fresh1 * g
                store(table.momentum, i, left, g)
            elif rule == Rule.ADAGRAD or rule == Rule.RMSPROP:
                v = load(table.square, i, left)
                v = v + g * g if rule == Rule.ADAGRAD else old2 * v + step.fresh2 * g * g
                store(table.square, i, left, v)
                g /= sqrt(v) + step.eps
            w -= row_rate * g
        store(weight, i, left, round_randomly(weight, w, step.seed, i))

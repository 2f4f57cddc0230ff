"""One walk over the ascending ids, which keeps the product of each prefix of the current id's digits."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from recframe_kernels.ops.cpu_small import flat
from recframe_kernels.ops.jit import inlined, launch, parallel_kernel, routine, share
from recframe_kernels.ops.simd import LANES, full, load, pointer, store, total
from recframe_kernels.ops.tensor_train import Shape, Train

# A job is [1 + _MOST_CORES, _COLUMNS]: (cores, ids, their address, the result's or its gradient's), and then each core.
_MOST_CORES, _COLUMNS = 4, 7
_CORE, _GRADIENT, _DIVISOR, _ROWS, _HEIGHT, _RANK, _WIDTH = range(_COLUMNS)  # it multiplies [height, rank] products


def train_rows(trains: Sequence[Train]) -> Sequence[Tensor]:
    bare = [train._replace(cores=()) for train in trains]
    return _Rows.apply(bare, *(core for train in trains for core in train.cores))


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trains: Sequence[Train], *cores: Tensor) -> tuple[Tensor, ...]:
        ctx.trains = trains
        ctx.save_for_backward(*cores)
        results = [cores[0].new_empty(train.ids.numel(), math.prod(train.shape.columns)) for train in trains]
        launch(_walk_all, _jobs(trains, results, cores, cores), False)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        cores, given = ctx.saved_tensors, [gradient.contiguous() for gradient in gradients]
        of_cores = [torch.empty_like(core) for core in cores]
        launch(_walk_all, _jobs(ctx.trains, given, cores, of_cores), True)
        return None, *of_cores


def _jobs(trains: Sequence[Train], results: Sequence[Tensor], *per_core: Sequence[Tensor]) -> np.ndarray:
    cells: list[int] = []
    addresses = ((core.data_ptr(), gradient.data_ptr()) for core, gradient in zip(*per_core, strict=True))
    for (shape, _, ids), result in zip(trains, results, strict=True):
        cells += len(shape.rows), ids.numel(), ids.data_ptr(), result.data_ptr(), 0, 0, 0
        for level in _levels(shape):
            cells += next(addresses) + level
        cells += [0] * (_COLUMNS * (_MOST_CORES - len(shape.rows)))
    return np.array(cells, np.int64).reshape(len(trains), 1 + _MOST_CORES, _COLUMNS)


@cache
def _levels(shape: Shape) -> list[tuple[int, ...]]:
    return [
        (divisor, shape.rows[k], math.prod(shape.columns[:k]), shape.ranks[k], shape.columns[k] * shape.ranks[k + 1])
        for k, divisor in enumerate(shape.divisors)
    ]


@parallel_kernel
def _walk_all(threads: int, jobs: np.ndarray, backward: bool) -> None:
    for thread in prange(threads):
        _walk_share(np.int64(thread), threads, jobs, backward)


@routine
def _walk_share(thread: int, threads: int, jobs: np.ndarray, backward: bool) -> None:
    """In backward a table stays with one thread, so that its sums have one order."""
    for t, job in enumerate(jobs):
        if not backward:
            low, high = share(job[0, 1], thread, threads)
            _walk(job, low, high, False)
        elif t % threads == thread:
            _walk(job, 0, job[0, 1], True)


@routine
def _walk(job: np.ndarray, low: int, high: int, backward: bool) -> None:
    last, ids, result, levels = job[0, 0] - 1, pointer(job[0, 2], np.int64), pointer(job[0, 3], np.float32), job[1:]
    room = 1
    for k in range(last + 1):
        room = max(room, levels[k, _HEIGHT] * levels[k, _RANK])
        if backward:
            _clear(
                pointer(levels[k, _GRADIENT], np.float32), 0, levels[k, _ROWS] * levels[k, _RANK] * levels[k, _WIDTH]
            )
    # At k * room: the product of the first k cores' slices, and its gradient so far.
    products, sums = np.ones((last + 1) * room, np.float32), np.zeros((last + 1) * room, np.float32)
    prefixes = np.full(last, -1)
    core, of_core = pointer(levels[last, _CORE], np.float32), pointer(levels[last, _GRADIENT], np.float32)
    rows, height, rank, width = levels[last, _ROWS], levels[last, _HEIGHT], levels[last, _RANK], levels[last, _WIDTH]
    for i in range(low, high + 1):
        shared = last if i < high else 0  # cores whose product stands from the id before
        while shared and ids[i] // levels[shared - 1, _DIVISOR] != prefixes[shared - 1]:
            shared -= 1
        for k in range(last - 1, shared - 1, -1):
            if backward and i > low:
                _leave_prefix(levels[k], prefixes[k], products, sums, k * room, room)
        if i == high:
            break
        for k in range(shared, last):
            prefixes[k] = ids[i] // levels[k, _DIVISOR]
            _enter_prefix(levels[k], prefixes[k], products, k * room, room)
        at, row, here = i * height * width, (ids[i] - prefixes[last - 1] * rows) * rank * width, last * room
        if backward:
            _add_product(sums, here, height, rank, result, at, width, 1, width, core, row)
            _add_product(of_core, row, width, rank, result, at, 1, width, height, products, here)
        else:
            _clear(result, at, height * width)
            _add_dots(result, at, height, width, products, here, core, row, rank)


@inlined
def _enter_prefix(level: np.ndarray, prefix: int, products: Any, here: int, room: int) -> None:
    height, rank, width = level[_HEIGHT], level[_RANK], level[_WIDTH]
    core, row = pointer(level[_CORE], np.float32), prefix % level[_ROWS] * rank * width
    _clear(products, here + room, height * width)
    _add_product(products, here + room, height, width, flat(products), here, rank, 1, rank, core, row)


@inlined
def _leave_prefix(level: np.ndarray, prefix: int, products: Any, sums: Any, here: int, room: int) -> None:
    """Pass the gradient of a prefix's product on to its last slice and to the prefix before."""
    height, rank, width = level[_HEIGHT], level[_RANK], level[_WIDTH]
    core, of_core = pointer(level[_CORE], np.float32), pointer(level[_GRADIENT], np.float32)
    row = prefix % level[_ROWS] * rank * width
    _add_product(of_core, row, rank, width, flat(products), here, 1, rank, height, sums, here + room)
    _add_dots(flat(sums), here, height, rank, sums, here + room, core, row, width)
    _clear(sums, here + room, height * width)


@inlined
def _clear(out: Any, at: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(out, at + i, count - i, full(0.0))


@inlined
def _add_product(
    out: Any,
    at: int,
    height: int,
    width: int,
    a: Any,
    a_at: int,
    row_step: int,
    step: int,
    depth: int,
    b: Any,
    b_at: int,
) -> None:
    """out[height, width] += a[height, depth] @ b[depth, width], where `a` has the given steps."""
    for i in range(height):
        for column in range(0, width, LANES):
            left, to = width - column, at + i * width + column
            row = load(out, to, left)
            for k in range(depth):
                row += a[a_at + i * row_step + k * step] * load(b, b_at + k * width + column, left)
            store(out, to, left, row)


@inlined
def _add_dots(out: Any, at: int, height: int, width: int, a: Any, a_at: int, b: Any, b_at: int, depth: int) -> None:
    """out[height, width] += a[height, depth] @ b[width, depth].T"""
    for i in range(height):
        for j in range(width):
            dots = full(0.0)
            for k in range(0, depth, LANES):
                dots += load(a, a_at + i * depth + k, depth - k) * load(b, b_at + j * depth + k, depth - k)
            out[at + i * width + j] += total(dots)

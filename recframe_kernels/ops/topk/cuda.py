"""The k best columns lie in the k best groups of 32, so one pass over the scores leaves little to select from.

A key is a score's rank order above the inverted index. No two are equal, so `torch.topk` has no tie to break.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from recframe_kernels.ops import faults
from recframe_kernels.ops.cuda_launch import cdiv
from recframe_kernels.ops.cuda_rows import BAD_COLUMN, BAD_OFFSETS, bag_bounds, report

_GROUP = tl.constexpr(32)  # columns, whose exclusions are the bits of one int32
_HEIGHT = tl.constexpr(64)  # groups that a program reads
_BLOCK = tl.constexpr(256)
_INFINITY = tl.constexpr(0x7F800000)  # the bits of float32's
_LAST = tl.constexpr(0xFFFFFFFF)


def masked_topk(scores: Tensor, k: int, columns: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    (rows, width), device = scores.shape, scores.device
    values = torch.full((rows, k), -torch.inf, dtype=torch.float32, device=device)
    best = torch.full((rows, k), -1, dtype=torch.int64, device=device)
    if not scores.numel():
        return values, best
    groups = cdiv(width, _GROUP.value)
    with torch.cuda.device_of(scores):
        excluded = torch.zeros(rows, groups, dtype=torch.int32, device=device)
        _exclude[(rows,)](columns, offsets, len(columns), excluded, width, faults.flags(device))

        keys = torch.empty(rows, groups, dtype=torch.int64, device=device)
        _make_keys[(rows * cdiv(groups, _HEIGHT.value),)](scores, excluded, width, None, groups, keys)
        kept = min(k, groups)
        chosen = keys.topk(kept, sorted=False).indices.contiguous()

        keys = torch.empty(rows, kept * _GROUP.value, dtype=torch.int64, device=device)
        _make_keys[(rows * cdiv(kept, _HEIGHT.value),)](scores, excluded, width, chosen, kept, keys)
        keys = keys.topk(min(k, width)).values.contiguous()
        _decode[(cdiv(keys.numel(), _BLOCK.value),)](keys, keys.numel(), keys.shape[1], scores, width, values, best, k)
    faults.raise_known(device)
    return values, best


@triton.jit(do_not_specialize=["count", "width"])
def _exclude(columns, offsets, count, excluded, width, flags):
    row = tl.program_id(0).to(tl.int64)
    start, length, bad = bag_bounds(offsets, row, True, count)
    tl.store(flags + BAD_OFFSETS, 1, bad)
    for first in range(0, length, _BLOCK):
        at = tl.arange(0, _BLOCK).to(tl.int64) + first
        column = tl.load(columns + start + at, at < length, 0)
        inside = (column >= 0) & (column < width)
        word, bit = (
            excluded + row * tl.cdiv(width, _GROUP) + column // _GROUP,
            1 << (column & (_GROUP - 1)).to(tl.int32),
        )
        tl.atomic_or(word, bit, inside & (at < length), sem="relaxed")
        report(flags + BAD_COLUMN, width, ~inside)


@triton.jit(do_not_specialize=["width", "count"])
def _make_keys(scores, excluded, width, chosen, count, keys):
    """The key of each of a row's `count` groups or, given that many `chosen` groups, of each of their columns."""
    tiles = tl.cdiv(count, _HEIGHT)
    row = (tl.program_id(0) // tiles).to(tl.int64)
    at = tl.program_id(0) % tiles * _HEIGHT + tl.arange(0, _HEIGHT)
    live, lane = at < count, tl.arange(0, _GROUP)[None, :]
    group = at.to(width.dtype) if chosen is None else tl.load(chosen + row * count + at, live, 0)
    column = group[:, None] * _GROUP + lane
    word = tl.load(excluded + row * tl.cdiv(width, _GROUP) + group, live, 0)
    score = tl.load(scores + row * width + column, live[:, None] & (column < width), float("-inf"))
    bits = score.to(tl.int32, bitcast=True)
    size = bits & 0x7FFFFFFF
    order = tl.where(size > _INFINITY, _INFINITY, tl.where(bits < 0, -size, size))  # NaN as +inf, and -0 as 0
    order = tl.where(((word[:, None] >> lane) & 1) != 0, -_INFINITY, order)
    if chosen is None:
        tl.store(keys + row * count + at, _key(tl.max(order, 1), group), live)
    else:
        tl.store(keys + (row * count + at)[:, None] * _GROUP + lane, _key(order, column), live[:, None])


@triton.jit
def _key(order, index):
    return (order.to(tl.int64) << 32) | (index.to(tl.int64) ^ _LAST)


@triton.jit(do_not_specialize=["count", "per_row", "width", "k"])
def _decode(keys, count, per_row, scores, width, values, best, k):
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    key, row = tl.load(keys + at, at < count, 0), at // per_row
    found, column = (at < count) & ((key >> 32) > -_INFINITY), ~key & _LAST
    tl.store(values + row * k + at % per_row, tl.load(scores + row * width + column, found), found)
    tl.store(best + row * k + at % per_row, column, found)

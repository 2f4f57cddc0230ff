"""All of a step's gradient rows, as addresses sorted by (table, id), and cut into one segment per distinct pair."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from recframe_kernels.ops.cuda_launch import cdiv, descriptor, layers_of
from recframe_kernels.ops.cuda_rows import bag_bounds
from recframe_kernels.ops.layout import Contribution, Gradient

# A read is a Feature, then the index of its table and that table's rows.
_FIRST_BAG, _BAGS, _OUT_START, _OUT_STRIDE, _MEAN, _TABLE, _ROWS, _READ = map(tl.constexpr, range(8))
_BLOCK = tl.constexpr(512)


class Entries(NamedTuple):
    """One per id that was looked up, sorted stably by key. Those to skip come last, as a table after the last table."""

    keys: Tensor  # [n] table << id_bits | id; int32 if that fits
    addresses: Tensor  # [n] int64, of float32 gradient rows
    factors: Tensor | None  # [n] float32
    segment: Tensor  # [n] int32, the segment of each entry
    id_bits: int


class Segments(NamedTuple):
    """Segment s, for s below `total`, holds entries `starts[s]:starts[s + 1]`."""

    keys: Tensor
    starts: Tensor  # int32
    total: Tensor  # one integer, on the device, so that the host need not wait for it


def sort_entries(gradients: Sequence[Gradient], rows: Sequence[int]) -> tuple[Entries, Segments]:
    """`rows` are the sizes of the gradients' tables."""
    device, id_bits = gradients[0].table.weight.device, (max(rows) - 1).bit_length()
    layers = _layers(gradients, rows)
    size = 1 + sum(len(part.bags.ids) for part, _ in layers)  # one entry to skip, so that every segment has a next
    skip = len(gradients) << id_bits
    keys = torch.full((size,), skip, dtype=torch.int32 if skip < 2**31 - 1 else torch.int64, device=device)
    scaled = any(part.bags.weights is not None or any(read[_MEAN.value] for read in reads) for part, reads in layers)
    addresses, sorted_addresses = (torch.empty(size, dtype=torch.int64, device=device) for _ in range(2))
    factors, sorted_factors = (
        torch.empty(size, dtype=torch.float32, device=device) if scaled else None for _ in range(2)
    )
    at = 0
    for (bags, _, gradient), reads in layers:
        count = len(bags.ids)
        held = count if bags.offsets is None else len(bags.offsets) - 1
        _list_entries[(cdiv(count, _BLOCK.value),)](
            descriptor(tuple(reads), device),
            len(reads),
            *bags,
            count,
            held,
            gradient,
            keys,
            addresses,
            factors,
            at,
            id_bits,
        )
        at += count

    keys, order = keys.sort(stable=True)
    heads, starts = (torch.empty(size, dtype=torch.int32, device=device) for _ in range(2))
    distinct, grid = torch.empty_like(keys), (cdiv(size, _BLOCK.value),)
    _permute[grid](keys, order, addresses, factors, size, sorted_addresses, sorted_factors, heads)
    segment = heads.cumsum(0, dtype=torch.int32)
    _cut[grid](keys, segment, size, distinct, starts)
    return Entries(keys, sorted_addresses, sorted_factors, segment, id_bits), Segments(distinct, starts, segment[-1:])


def _layers(gradients: Sequence[Gradient], rows: Sequence[int]) -> list[tuple[Contribution, list[tuple[int, ...]]]]:
    """Reads by first bag, in sets that come from one lookup and share no bag, each with one of its contributions."""
    lookups: dict[tuple[int, int], list[tuple[Contribution, int]]] = defaultdict(list)
    for table, gradient in enumerate(gradients):
        for part in gradient.contributions:
            if part.feature.bags:
                lookups[id(part.bags), id(part.gradient)].append((part, table))
    found = []
    for parts in lookups.values():
        layers: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        for (part, table), layer in zip(parts, layers_of(tuple(part.feature for part, _ in parts)), strict=True):
            layers[layer].append((*part.feature, table, rows[table]))
        if len(part.bags.ids):
            found += [(part, sorted(reads)) for reads in layers.values()]
    return found


@triton.jit(do_not_specialize=["read_count", "count", "held", "at", "id_bits"])
def _list_entries(
    reads, read_count, ids, offsets, weights, count, held, gradient, keys, addresses, factors, at, id_bits
):
    """Each id finds its own bag and read, so bad offsets cannot make two programs write one entry."""
    position = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    present = position < count
    row = tl.load(ids + position, present, -1)
    valid = row >= 0
    if offsets is None:
        bag = position
    else:
        bag = _search(offsets, 1, held, position)
        start, length, _ = bag_bounds(offsets, bag, present, count)
        valid &= (start <= position) & (position < start + length)
    read = reads + _search(reads + _FIRST_BAG, _READ, read_count, bag) * _READ
    within = bag - tl.load(read + _FIRST_BAG)
    valid &= (within >= 0) & (within < tl.load(read + _BAGS)) & (row < tl.load(read + _ROWS))
    tl.store(keys + at + position, (tl.load(read + _TABLE) << id_bits) | row, valid)
    first = gradient + tl.load(read + _OUT_START) + within * tl.load(read + _OUT_STRIDE)
    tl.store(addresses + at + position, first.to(tl.int64), present)
    if factors is not None:
        factor = tl.full([_BLOCK], 1.0, tl.float32) if weights is None else tl.load(weights + position, present)
        if offsets is not None:
            factor = tl.div_rn(factor, tl.where(valid & (tl.load(read + _MEAN) != 0), length, 1).to(tl.float32))
        tl.store(factors + at + position, factor, present)


@triton.jit
def _search(values, stride, size, targets):
    """For each target, the last of `size` ascending values that is not above it, or else 0."""
    found = tl.zeros(targets.shape, size.dtype)
    while size > 1:
        half = size // 2
        found += tl.where(tl.load(values + (found + half) * stride) <= targets, half, 0)
        size -= half
    return found


@triton.jit(do_not_specialize=["size"])
def _permute(keys, order, addresses, factors, size, sorted_addresses, sorted_factors, heads):
    """Put the entries in the keys' order, and mark the first of each segment but the first."""
    entry = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    live = entry < size
    origin = tl.load(order + entry, live, 0)
    tl.store(sorted_addresses + entry, tl.load(addresses + origin), live)
    if factors is not None:
        tl.store(sorted_factors + entry, tl.load(factors + origin), live)
    head = tl.load(keys + entry, live) != tl.load(keys + tl.maximum(entry - 1, 0), live)
    tl.store(heads + entry, head.to(tl.int32), live)


@triton.jit(do_not_specialize=["size"])
def _cut(keys, segment_of, size, distinct, starts):
    entry = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    live = entry < size
    segment = tl.load(segment_of + entry, live, 0)
    head = live & (segment != tl.load(segment_of + entry - 1, live & (entry > 0), -1))
    tl.store(distinct + segment, tl.load(keys + entry, head), head)
    tl.store(starts + segment, entry, head)

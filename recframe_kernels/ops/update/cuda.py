from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recframe_kernels.ops import faults, layout
from recframe_kernels.ops.cuda_launch import ELEMENT_OF, cdiv, describe, descriptor, tiling, vector_width
from recframe_kernels.ops.cuda_rows import CHUNK
from recframe_kernels.ops.layout import Gradient, address
from recframe_kernels.ops.update import Rule
from recframe_kernels.ops.update.cuda_kernels import collect_rows, sum_long_segments, update_rows
from recframe_kernels.ops.update.cuda_segments import Entries, Segments, sort_entries

_MOST_PROGRAMS = 16384  # they loop over the segments, of which the host knows only an upper bound


class _Group(NamedTuple):
    """Tables that one launch can serve."""

    members: list[int]  # indices into the gradients
    tables: Tensor  # the descriptor of all the step's tables
    entries: Entries
    first: int  # the group's first table, in the descriptor and in the keys
    grid: tuple[int]
    arguments: tuple[Any, ...]  # those that update_rows and collect_rows share
    tile: dict[str, Any]


def update(rule: Rule, gradients: Sequence[Gradient], scale: Tensor | None) -> None:
    faults.raise_known(gradients[0].table.weight.device)
    with torch.cuda.device_of(gradients[0].table.weight):
        for group in _groups(gradients):
            table = gradients[group.members[0]].table
            assert table.clock
            kind = int(rule), table.lags, ELEMENT_OF[table.weight.dtype]
            update_rows[group.grid](*group.arguments, group.tables, table.clock.tensor, scale, *kind, **group.tile)


def sum_duplicates(gradients: Sequence[Gradient]) -> list[tuple[Tensor, Tensor]]:
    device = gradients[0].table.weight.device
    found: dict[int, tuple[Tensor, Tensor]] = {}
    faults.raise_known(device)
    with torch.cuda.device_of(gradients[0].table.weight):
        for group in _groups(gradients):
            sizes = [_most_rows(gradients[i]) for i in group.members]
            ids = torch.full((sum(sizes),), -1, dtype=torch.int64, device=device)
            sums = torch.zeros(len(ids), group.tile["DIM"], dtype=torch.float32, device=device)
            shifts = descriptor((tuple(accumulate(sizes, initial=0)),), device)  # from a segment to its place
            if not gradients[group.members[0]].every_row:
                keys, first = group.entries.keys, group.first
                lowest = torch.arange(first, first + len(sizes) + 1, dtype=keys.dtype, device=device)
                shifts = shifts - group.entries.segment[torch.searchsorted(keys, lowest << group.entries.id_bits)]
            collect_rows[group.grid](*group.arguments, shifts, ids, sums, **group.tile)
            found.update(zip(group.members, zip(ids.split(sizes), sums.split(sizes), strict=True), strict=True))
    return [found[i] for i in range(len(gradients))]


def _most_rows(gradient: Gradient) -> int:
    """A bound on the distinct ids. Only the device knows how many of a batch's ids are in one feature's bags."""
    rows = len(gradient.table.weight)
    ids = sum(feature.bags if bags.offsets is None else len(bags.ids) for bags, feature, _ in gradient.contributions)
    return rows if gradient.every_row else min(rows, ids)


def _groups(gradients: Sequence[Gradient]) -> Iterator[_Group]:
    """Sort the ids of all tables at once. Then, for each group, sum the chunks of its long segments and yield it."""
    alike: dict[Any, list[int]] = defaultdict(list)
    for i, (table, _, _, every_row) in enumerate(gradients):
        alike[i if every_row else (table.weight.dtype, table.weight.shape[1], table.clock, table.lags)].append(i)
    ordered = [gradients[i] for members in alike.values() for i in members]
    described = tuple((*describe(gradient.table), gradient.table.salt) for gradient in ordered)
    rows, device = [table[layout.ROWS] for table in described], ordered[0].table.weight.device
    tables, (entries, touched) = descriptor(described, device), sort_entries(ordered, rows)
    keys, addresses, factors, segment_of, id_bits = entries
    slots, end = len(keys) // CHUNK.value, 0
    for members in alike.values():
        first, end = end, end + len(members)
        table, _, dense, every_row = ordered[first]
        offsets = [address(dense) // 4]
        for gradient in ordered[first:end]:
            for _, feature, result in gradient.contributions:
                offsets += result.data_ptr() // 4, feature.out_start, feature.out_stride
        tile = tiling(table.weight.shape[1], vector_width(described[first:end], table.weight.dtype, offsets))

        partials = None
        if slots and len(offsets) > 1:
            partials = torch.empty(slots, tile["DIM"], dtype=torch.float32, device=device)
        common = addresses, factors, partials, id_bits, first, end
        if partials is not None:
            sum_long_segments[(cdiv(slots, tile["HEIGHT"]),)](keys, touched.starts, segment_of, slots, *common, **tile)

        segments, most = touched, min(len(keys), sum(rows))
        if every_row:  # a segment for each row, empty or not
            most = rows[first]
            every_key = torch.arange(first << id_bits, (first << id_bits) + most + 1, dtype=keys.dtype, device=device)
            starts = torch.searchsorted(keys, every_key, out_int32=True)
            segments = Segments(every_key, starts, tables[first, layout.ROWS])
        grid = (min(cdiv(most, tile["HEIGHT"]), _MOST_PROGRAMS),)
        yield _Group(members, tables, entries, first, grid, (*segments, *common, dense), tile)

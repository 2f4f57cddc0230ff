"""Reads of sharded tables. A rank fetches each distinct row once and pools at home, so no plan changes a result.

All fetches are one kind of collective, whatever they read. Ranks need only agree on how many there are, and a rank that
has finished its own reads can go on serving those of the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from recframe_kernels import memory
from recframe_kernels.ops.layout import Bags, Feature, Storage
from recframe_kernels.ops.lookup import lookup
from recframe_kernels.sharding.collectives import start_trade, trade_counts
from recframe_kernels.sharding.lanes import Lane, lanes_of, runs_of, sizes_of

if TYPE_CHECKING:
    from recframe_kernels.tables.dense import DenseTable

_ID_BITS = 32


class Fetcher:
    def __init__(self, tables: Sequence["DenseTable"], dtype: torch.dtype) -> None:
        self.lanes_of, self._dtype = lanes_of(tables), dtype
        self._lanes = [lane for lanes in self.lanes_of.values() for lane in lanes]
        self._device = tables[0].storage.weight.device

    def start(self, reads: Sequence[tuple[Lane, Feature]], bags: Bags) -> tuple[Tensor, Any, Bags]:
        """Ask for the rows of lanes of one width. Returns their buffer, what to wait on, and the bags that read it."""
        bags, lengths = _own_bags([feature for _, feature in reads], bags)
        columns = [(lane.number, lane.first, lane.height, lane.table.num_embeddings) for lane, _ in reads]
        by_read = torch.tensor(columns, device=self._device).T
        read_of = torch.repeat_interleave(torch.tensor(lengths, device=self._device), output_size=len(bags.ids))
        number, first, height, rows = (column.index_select(0, read_of) for column in by_read)
        if (outside := (bags.ids < 0) | (bags.ids >= rows)).any():
            at = int(outside.nonzero()[0])
            table = reads[int(read_of[at])][0].table
            span = f"whose ids run from 0 to {table.num_embeddings - 1}"
            raise IndexError(f"Id {int(bags.ids[at])} is outside table {table.name!r}, {span}.")
        later = bags.ids // height
        keys = ((first + later) * len(self._lanes) + number << _ID_BITS) + (bags.ids - later * height)
        keys, places = keys.unique(return_inverse=True)
        fetched, arrival = self._trade(keys, is_done=False)
        return fetched, arrival, bags._replace(ids=places)

    def serve(self) -> None:
        """Answer the other ranks' reads until every rank is here."""
        while arrival := self._trade(torch.empty(0, dtype=torch.int64, device=self._device), is_done=True)[1]:
            arrival.wait()

    def _trade(self, keys: Tensor, is_done: bool) -> tuple[Tensor, Any]:
        """`keys` are (rank, lane, row of the block), ascending. There is nothing to wait on once all ranks are done."""
        lanes, ranks = self._lanes, dist.get_world_size()
        counts = torch.bincount(keys >> _ID_BITS, minlength=ranks * len(lanes)).view(ranks, -1)
        asked = trade_counts(F.pad(counts, (0, 1), value=is_done))
        if all(of_rank[-1] for of_rank in asked):
            return keys, None
        (own_ids, own_cells), (their_ids, their_cells) = sizes_of(lanes, counts.tolist()), sizes_of(lanes, asked)
        ids, arrival = start_trade(keys & (1 << _ID_BITS) - 1, own_ids, their_ids)
        runs = list(runs_of(lanes, asked))
        answer = memory.empty((sum(their_cells),), self._device)
        arrival.wait()
        if runs:
            lookup([lane.table.storage for lane, _ in runs], [run for _, run in runs], Bags(ids), answer)
        return start_trade(answer.to(self._dtype), their_cells, own_cells)


def lookup_anywhere(tables: Sequence["DenseTable"], features: Sequence[Feature], bags: Bags, out: Tensor) -> None:
    """`lookup` for tables of which some are sharded. The others are read while the fetched rows travel."""
    at_home, away = [], defaultdict(list)
    for table, feature in zip(tables, features, strict=True):
        if table.fetcher is None:
            at_home.append((table.storage, feature))
            continue
        for lane in table.fetcher.lanes_of[table]:
            away[table.fetcher, lane.width].append((lane, lane.narrow(feature)))
    fetches = [fetcher.start(reads, bags) for (fetcher, _), reads in away.items()]
    if at_home and out.numel():
        lookup([storage for storage, _ in at_home], [feature for _, feature in at_home], bags, out)
    for ((_, width), reads), (fetched, arrival, places) in zip(away.items(), fetches, strict=True):
        arrival.wait()
        rows = Storage("fetched rows", fetched.view(-1, width) if len(fetched) else fetched.new_zeros(1, width))
        firsts = accumulate((feature.bags for _, feature in reads), initial=0)
        moved = [Feature(first, *feature[1:]) for (_, feature), first in zip(reads, firsts, strict=False)]
        if out.numel():
            lookup([rows] * len(reads), moved, places, out)


def _own_bags(features: Sequence[Feature], bags: Bags) -> tuple[Bags, list[int]]:
    """The features' bags one after another, and how many ids each feature has."""
    ids, offsets, weights = bags
    spans = [(feature.first_bag, feature.first_bag + feature.bags) for feature in features]
    if offsets is not None:
        lengths = offsets.diff()
        if (lengths < 0).any() or offsets[0] < 0 or offsets[-1] > len(ids):
            raise ValueError(f"The offsets must never fall, and must stay within the {len(ids)} ids.")
        lengths = torch.cat([lengths[start:end] for start, end in spans])
        spans, offsets = offsets[torch.tensor(spans)].tolist(), F.pad(lengths.cumsum(0), (1, 0))
    ids = torch.cat([ids[start:end] for start, end in spans])
    weights = None if weights is None else torch.cat([weights.detach()[start:end] for start, end in spans])
    return Bags(ids, offsets, weights), [end - start for start, end in spans]

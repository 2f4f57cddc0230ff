"""Reads of sharded tables. A rank fetches each distinct row once and pools at home, so no plan changes a result.

All fetches are one kind of collective, whatever they read. Ranks need only agree on how many there are, and a rank that
has finished its own reads can go on serving those of the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from recframe_kernels import memory
from recframe_kernels.ops.bags import distinct, id_spans, own_bags
from recframe_kernels.ops.layout import Bags, Feature, Storage, outside_table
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

    def start(self, reads: Sequence[tuple[Lane, Feature]], bags: Bags) -> tuple[Tensor, Any, list[Feature], Bags]:
        """Ask for the rows of lanes of one width. Returns their buffer, what to wait on, and how to read it."""
        bags, features = own_bags([feature for _, feature in reads], bags)
        lengths = [end - start for start, end in id_spans(features, bags)]
        columns = [(lane.number, lane.first, lane.height, lane.table.num_embeddings) for lane, _ in reads]
        by_read = torch.tensor(columns, device=self._device).T
        read_of = torch.repeat_interleave(torch.tensor(lengths, device=self._device), output_size=len(bags.ids))
        number, first, height, rows = (column.index_select(0, read_of) for column in by_read)
        if (outside := (bags.ids < 0) | (bags.ids >= rows)).any():
            at = int(outside.nonzero()[0])
            table = reads[int(read_of[at])][0].table
            raise outside_table(table.name, table.num_embeddings, int(bags.ids[at]))
        later = bags.ids // height
        keys = ((first + later) * len(self._lanes) + number << _ID_BITS) + (bags.ids - later * height)
        keys, places = distinct(keys)
        fetched, arrival = self._trade(keys, is_done=False)
        return fetched, arrival, features, bags._replace(ids=places)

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
    for ((_, width), reads), (fetched, arrival, moved, places) in zip(away.items(), fetches, strict=True):
        arrival.wait()
        rows = Storage("fetched rows", fetched.view(-1, width) if len(fetched) else fetched.new_zeros(1, width))
        if out.numel():
            lookup([rows] * len(reads), moved, places, out)

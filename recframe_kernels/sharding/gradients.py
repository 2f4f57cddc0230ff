"""Gradients of sharded and replicated tables. Each rank sums its own by row, and sends a row to whoever holds it.

That happens at the step and not in backward, so ranks need not agree on what they differentiate.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from recframe_kernels.ops.layout import Bags, Contribution, Gradient
from recframe_kernels.ops.update import distinct_sums
from recframe_kernels.sharding.collectives import start_trade, trade_counts
from recframe_kernels.sharding.lanes import Lane, lanes_of, runs_of, sizes_of

if TYPE_CHECKING:
    from recframe_kernels.tables.dense import DenseTable

_NONE, _SPARSE, _DENSE = range(3)  # a table's gradient on a rank


class _InFlight(NamedTuple):
    counts: list[list[int]]
    ids: Tensor
    sums: Tensor
    tables: dict["DenseTable", Tensor | None]  # those with a gradient on any rank, with its dense part
    arrivals: list[Any]


class GradientExchange:
    """Turns the tables' `gradient()` on all ranks into what each block has `received`. Every rank must take part."""

    def __init__(self, tables: Sequence["DenseTable"], dtype: torch.dtype, average: bool) -> None:
        self._lanes_of, self._average = lanes_of(tables), average
        self._lanes = [lane for lanes in self._lanes_of.values() for lane in lanes]
        self._is_one_width = len({lane.width for lane in self._lanes}) == 1
        self._dtype = torch.bfloat16 if dtype == torch.float16 else dtype  # gradients underflow in float16
        self._device = tables[0].storage.weight.device
        self._in_flight: _InFlight | None = None
        self.received: dict[DenseTable, Gradient] = {}

    def start(self) -> None:
        self.finish()
        lanes, ranks = self._lanes, dist.get_world_size()
        gradients = {table: table.take_gradient() for table in self._lanes_of}
        kinds = [_NONE if g is None else _SPARSE if g.dense is None else _DENSE for g in gradients.values()]
        counts = [[0] * len(lanes) + kinds for _ in range(ranks)]
        pieces: list[list[tuple[Tensor, Tensor]]] = [[] for _ in range(ranks)]
        for lane, rank, ids, sums in self._sums_by_holder(gradients):
            counts[rank][lane.number] = ids.numel()
            pieces[rank].append((ids, sums))
        coming = trade_counts(torch.tensor(counts, device=self._device))
        kinds = [max(of_table) for of_table in zip(*(of_rank[len(lanes) :] for of_rank in coming), strict=True)]
        if not any(kinds):
            return

        factor, no_ids = 1 / ranks if self._average else 1, torch.empty(0, dtype=torch.int64, device=self._device)
        (own_ids, own_cells), (their_ids, their_cells) = sizes_of(lanes, counts), sizes_of(lanes, coming)
        ids = torch.cat([no_ids, *(ids for of_rank in pieces for ids, _ in of_rank)])
        ids, ids_arrival = start_trade(ids, own_ids, their_ids)
        parts = [sums for of_rank in pieces for _, sums in of_rank] or [no_ids.float()]
        sums = torch.cat(parts if self._is_one_width else [part.view(-1) for part in parts]).view(-1)
        sums, sums_arrival = start_trade(sums.mul_(factor).to(self._dtype), own_cells, their_cells)
        self._in_flight = flight = _InFlight(coming, ids, sums, {}, [ids_arrival, sums_arrival])
        for (table, gradient), kind in zip(gradients.items(), kinds, strict=True):
            if kind == _SPARSE:
                flight.tables[table] = None
            elif kind == _DENSE:  # a replica was read whole, so every row is touched
                own = gradient.dense if gradient else None
                dense = torch.zeros_like(table.storage.weight, dtype=torch.float32) if own is None else own * factor
                flight.tables[table] = dense
                flight.arrivals.append(dist.all_reduce(dense, async_op=True))

    def finish(self) -> bool:
        """Wait for what `start` has sent, and say whether there was any."""
        flight, self._in_flight = self._in_flight, None
        if flight is None:
            return False
        for arrival in flight.arrivals:
            arrival.wait()
        for table, dense in flight.tables.items():
            _, parts, earlier, _ = self.received.get(table) or Gradient(table.storage, [])
            dense = earlier if dense is None else dense if earlier is None else dense + earlier
            self.received[table] = Gradient(table.storage, parts, dense, dense is not None)
        bags, sums = Bags(flight.ids), flight.sums.float()
        for lane, run in runs_of(self._lanes, flight.counts):  # in rank order, so that replicas stay equal
            self.received[lane.table].contributions.append(Contribution(bags, run, sums))
        return True

    def _sums_by_holder(
        self, gradients: dict["DenseTable", Gradient | None]
    ) -> Iterator[tuple[Lane, int, Tensor, Tensor]]:
        """(lane, the rank that holds them, rows of its block, their summed gradient)"""
        parts = [
            (lane, [Contribution(bags, lane.narrow(feature), values) for bags, feature, values in g.contributions])
            for table, g in gradients.items()
            if g and g.contributions
            for lane in self._lanes_of[table]
        ]
        summed = distinct_sums([Gradient(lane.outline, contributions) for lane, contributions in parts])
        for (lane, _), (ids, sums) in zip(parts, summed, strict=True):
            if lane.table.fetcher is None:
                yield from ((lane, rank, ids, sums) for rank in range(dist.get_world_size()))
            elif lane.height >= lane.table.num_embeddings:
                yield lane, lane.first, ids, sums
            else:
                counts = torch.bincount(ids // lane.height).tolist()
                blocks = zip((ids % lane.height).split(counts), sums.split(counts), strict=True) if counts else ()
                yield from ((lane, lane.first + i, *block) for i, block in enumerate(blocks))

"""The tables that one `shard` call has spread out, and how their messages are laid out."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch

from recframe_kernels.ops.layout import Feature, Storage

if TYPE_CHECKING:
    from recframe_kernels.tables.dense import DenseTable


class Lane(NamedTuple):
    """One strip of one table. A message lists its ids by rank, then by lane, and their rows in the same order."""

    number: int
    table: "DenseTable"
    column: int
    width: int
    first: int
    height: int
    outline: Storage  # has the strip's shape and no memory, which is all that summing a gradient needs

    def narrow(self, feature: Feature) -> Feature:
        """The lane's columns of a feature's result."""
        return feature._replace(out_start=feature.out_start + self.column) if self.column else feature


def lanes_of(tables: Sequence["DenseTable"]) -> dict["DenseTable", list[Lane]]:
    lanes: dict[DenseTable, list[Lane]] = {table: [] for table in tables}
    strips = [(table, strip) for table in tables if table.placement for strip in table.placement.strips]
    for number, (table, (columns, first, height)) in enumerate(strips):
        cell = torch.empty(1, device=table.storage.weight.device)
        outline = Storage(table.name, cell.expand(table.num_embeddings, len(columns)))
        lanes[table].append(Lane(number, table, columns.start, len(columns), first, height, outline))
    return lanes


def runs_of(lanes: Sequence[Lane], counts: list[list[int]]) -> Iterator[tuple[Lane, Feature]]:
    """Where each lane's ids and rows lie in a message with `counts[rank][lane]` ids."""
    position = cell = 0
    for of_rank in counts:
        for lane, count in zip(lanes, of_rank, strict=False):
            if count:
                yield lane, Feature(position, count, cell, lane.width)
                position, cell = position + count, cell + count * lane.width


def sizes_of(lanes: Sequence[Lane], counts: list[list[int]]) -> tuple[list[int], list[int]]:
    """The ids, and the cells of their rows, of each rank in such a message."""
    cells = [sum(count * lane.width for lane, count in zip(lanes, of_rank, strict=False)) for of_rank in counts]
    return [sum(of_rank[: len(lanes)]) for of_rank in counts], cells

"""A table's rows or optimizer state as one value, though no rank holds them all."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from recframe_kernels.sharding.collectives import start_trade
from recframe_kernels.sharding.placement import Block, Placement, overlap, within

CELLS_AT_ONCE = 1 << 23  # of a table that passes through a rank


class RowSource(Protocol):
    """A tensor, or whatever else gives ranges of its rows, such as a file."""

    @property
    def shape(self) -> Any: ...

    def __getitem__(self, rows: slice, /) -> Tensor: ...


class ShardedTensor:
    """What a `state_dict` has for a sharded table. Like a tensor in one, it follows later steps unless it is copied."""

    def __init__(self, placement: Placement, rank: int, read: Callable[[slice], Tensor]) -> None:
        """`read` gives rows of this rank's block: [rows, columns], or [rows] for what is kept once a row."""
        self.placement, self.rank, self._read = placement, rank, read
        sample = read(slice(0, 0))
        self.dtype, self.shape = sample.dtype, torch.Size((placement.rows, placement.dim)[: sample.dim()])

    def local(self) -> Tensor:
        """This rank's block, `placement.block(rank)`."""
        return self._read(slice(None))

    def gather(self, rows: range | None = None, to: int | None = None) -> Tensor | None:
        """Some rows, or all, on rank `to` or on every rank. Every rank must call it."""
        rows, ranks = range(self.shape[0]) if rows is None else rows, range(self.placement.world_size)
        blocks = [self.placement.block(rank) for rank in ranks]
        shapes = [(len(overlap(b.rows, rows)), len(b.columns))[: len(self.shape)] for b in blocks]
        own = self._read(within(overlap(blocks[self.rank].rows, rows), blocks[self.rank].rows)).flatten()
        sent = [len(own) * (to in (None, rank)) for rank in ranks]
        expected = [math.prod(shape) * (to in (None, self.rank)) for shape in shapes]
        received, arrival = start_trade(own.repeat(len(ranks)) if to is None else own.contiguous(), sent, expected)
        arrival.wait()
        if to not in (None, self.rank):
            return None
        whole = own.new_empty(len(rows), *self.shape[1:])
        for block, shape, part in zip(blocks, shapes, received.split(expected), strict=True):
            _columns(whole, block)[within(overlap(block.rows, rows), rows)] = part.view(shape)
        return whole

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardedTensor, (self.placement, self.rank, partial(operator.getitem, self.local()))


def as_state(placement: Placement | None, read: Callable[[slice], Tensor]) -> Tensor | ShardedTensor:
    """The `state_dict` entry for rows that `read` gives."""
    if placement is None or placement.is_replicated:
        return read(slice(None))
    return ShardedTensor(placement, dist.get_rank(), read)


def row_ranges(shape: Any) -> Iterator[range]:
    """Cuts rows into pieces of bounded size."""
    step = max(1, CELLS_AT_ONCE // max(1, math.prod(shape[1:])))
    return (range(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def pieces_of(source: RowSource | ShardedTensor, block: Block) -> Iterator[tuple[slice, Tensor]]:
    """The block's part of `source`, as (rows of the block, their values). Every rank passes through all of `source`."""
    if isinstance(source, ShardedTensor):
        if source.placement.block(source.rank) != block:
            raise ValueError("This state was saved under another sharding, or by another rank. Gather it first.")
        local = source.local()
        yield from ((at := slice(rows.start, rows.stop), local[at]) for rows in row_ranges(local.shape))
        return
    for rows in row_ranges(source.shape):
        values = source[rows.start : rows.stop]
        if own := overlap(rows, block.rows):
            yield within(own, block.rows), _columns(values, block)[within(own, rows)]


def _columns(rows: Tensor, block: Block) -> Tensor:
    return rows[:, block.columns.start : block.columns.stop] if rows.dim() == 2 else rows

"""Which rank holds which part of a table."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

SCHEMES = ("replicated", "table_wise", "row_wise", "column_wise")


class Block(NamedTuple):
    rows: range
    columns: range


class Strip(NamedTuple):
    """Some columns of every row. Rank `first + id // height` holds them, in its row `id % height`."""

    columns: range
    first: int
    height: int


@dataclass(frozen=True)
class Placement:
    scheme: str
    rows: int
    dim: int
    world_size: int
    first: int = 0  # the rank with the table, or with its first columns

    @property
    def is_replicated(self) -> bool:
        return self.scheme == "replicated"

    @cached_property
    def strips(self) -> list[Strip]:
        if self.scheme == "row_wise":
            return [Strip(range(self.dim), 0, -(-self.rows // self.world_size))]
        count = min(self.dim, self.world_size) if self.scheme == "column_wise" else 1
        cuts = pairwise(self.dim * i // count for i in range(count + 1))
        return [Strip(range(*cut), (self.first + i) % self.world_size, self.rows) for i, cut in enumerate(cuts)]

    def block(self, rank: int) -> Block:
        """What a rank holds, which may be no row at all."""
        for columns, first, height in self.strips:
            start = 0 if self.is_replicated else (rank - first) * height
            if 0 <= start < self.rows:
                return Block(range(start, min(start + height, self.rows)), columns)
        return Block(range(0), range(self.dim))


def overlap(one: range, other: range) -> range:
    start = max(one.start, other.start)
    return range(start, max(start, min(one.stop, other.stop)))


def within(part: range, whole: range) -> slice:
    """Where `part` lies in a tensor that holds `whole`."""
    return slice(part.start - whole.start, part.stop - whole.start) if part else slice(0, 0)

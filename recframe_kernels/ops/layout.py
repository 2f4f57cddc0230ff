"""What the table ops work on: the storage of tables, and batches of bags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from recframe_kernels.ops.clock import Clock

# Columns of Storage.describe(). Kernels reach many tables in one launch through these addresses (0 for none).
WEIGHT, ROWS, DIM, MOMENTUM, SQUARE, LAST_STEP, CLOCK, LAGS, SALT = range(9)


@dataclass(eq=False)
class Storage:
    """One table's rows and their optimizer state, all contiguous and on one device."""

    name: str
    weight: Tensor  # [rows, dim] float32, bfloat16 or float16
    salt: int = 0  # 31 bits that set this table's stochastic rounding apart from other tables'
    momentum: Tensor | None = None  # [rows, dim] float32
    square: Tensor | None = None  # [rows, dim] float32, or [rows] under a row-wise rule
    last_step: Tensor | None = None  # [rows] int32; 0 for a row that was never updated
    clock: Clock | None = None
    lags: bool = False  # some rows are behind the clock, so a read must catch them up
    initial_square: float = 0.0
    engine: Any = None  # another library's tables, which then serve `lookup` and `update` for this one

    def describe(self) -> tuple[int, ...]:
        rows, dim = self.weight.shape
        return (
            self.weight.data_ptr(),
            rows,
            dim,
            address(self.momentum),
            address(self.square),
            address(self.last_step),
            0 if self.clock is None else self.clock.tensor.data_ptr(),
            self.lags,
            self.salt,
        )


class Feature(NamedTuple):
    """A run of bags that read one table. Bag `first_bag + i` has its result at `out_start + i * out_stride`."""

    first_bag: int
    bags: int
    out_start: int
    out_stride: int
    mean: bool = False


class Bags(NamedTuple):
    """Bag b holds `ids[offsets[b]:offsets[b + 1]]`, or `ids[b]` alone if there are no offsets. All are contiguous."""

    ids: Tensor  # [n] int64
    offsets: Tensor | None = None  # [bags + 1] int64
    weights: Tensor | None = None  # [n] float32


class Contribution(NamedTuple):
    """One feature's share of a table's gradient: what was looked up, and the gradient of the lookup's whole result."""

    bags: Bags
    feature: Feature
    gradient: Tensor  # float32; `feature` counts from its first element


class Gradient(NamedTuple):
    """All of one table's gradient for a step: `dense` plus the contributions, summed in their order."""

    table: Storage
    contributions: list[Contribution]
    dense: Tensor | None = None  # [rows, dim] float32, contiguous
    every_row: bool = False  # update untouched rows too, with a zero gradient; always set along with `dense`

    @property
    def is_empty(self) -> bool:
        """It touches no row, as happens to a shard."""
        return not (self.contributions or (self.every_row and len(self.table.weight)))


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def bad_id(table: Storage, value: int) -> IndexError:
    return outside_table(table.name, len(table.weight), value)


def outside_table(name: str, rows: int, value: int) -> IndexError:
    return IndexError(f"Id {value} is outside table {name!r}, whose ids run from 0 to {rows - 1}.")


def bad_offsets(bags: Bags) -> ValueError:
    return ValueError(f"The offsets must never fall, and must stay within the {len(bags.ids)} ids.")


def fault_in(tables: Sequence[tuple[str, int]], features: Sequence[Feature], bags: Bags) -> Exception:
    """What a kernel has found wrong with a read of tables with these names and numbers of rows."""
    for (name, rows), feature in zip(tables, features, strict=True):
        start, end = feature.first_bag, feature.first_bag + feature.bags
        ids = bags.ids[start:end] if bags.offsets is None else bags.ids[bags.offsets[start] : bags.offsets[end]]
        if len(outside := ids[(ids < 0) | (ids >= rows)]):
            return outside_table(name, rows, int(outside[0]))
    return bad_offsets(bags)

"""What every kind of table is, and the base of those that compute their rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypedDict, Unpack

import torch
from torch import Tensor, nn

from recframe_kernels.ops.bags import distinct
from recframe_kernels.ops.layout import Bags, Feature, outside_table
from recframe_kernels.tables.init import Init, ZeroRows, inverse_sqrt_uniform
from recframe_kernels.tables.reads import read
from recframe_kernels.tables.request import Request, Spans


class Options(TypedDict, total=False):
    init: Init | None  # uniform within sqrt(1 / rows), if None
    seed: int | None  # drawn from torch's generator, if None
    dtype: torch.dtype
    device: torch.device | str
    deferred: bool


class Kind(Protocol):
    """The settings of a way to store a table."""

    def build(self, name: str, rows: int, dim: int, **options: Unpack[Options]) -> Table: ...


class Table(nn.Module):
    """Has two differentiable reads, which give float32 rows: `table(ids)` and `table.rows(start, end)`.

    What a kind learns lies in dense tables inside it, so optimizers, sharding and checkpoints serve every kind alike.
    """

    kind: ClassVar[str]
    is_dense: ClassVar[bool] = False

    def __init__(self, name: str, num_embeddings: int, embedding_dim: int, **options: Unpack[Options]) -> None:
        super().__init__()
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"Table {name!r} takes no {', '.join(sorted(unknown))}.")
        if not 0 < num_embeddings <= 2**32 or embedding_dim < 1:
            raise ValueError(
                f"Table {name!r} needs 1 to 2^32 rows and a positive dimension, not {num_embeddings} x {embedding_dim}."
            )
        self.name, self.num_embeddings, self.embedding_dim = name, num_embeddings, embedding_dim
        self.init = options.get("init") or inverse_sqrt_uniform(num_embeddings, embedding_dim)
        seed = options.get("seed")
        self.seed = int(torch.randint(2**62, ())) if seed is None else seed

    @property
    def field(self) -> str:
        """The name without its role, as in `user_id:first order` or `user_id:core0`."""
        return self.name.partition(":")[0]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def nbytes(self) -> int:
        """Of the whole table on all ranks, built or not, without optimizer state."""
        return sum(part.nbytes for part in outer_tables(*self.children()))

    def forward(self, ids: Tensor) -> Tensor:
        """[*ids.shape, dim]."""
        dim = self.embedding_dim
        return read([self], [Feature(0, ids.numel(), 0, dim)], Bags(ids), (*ids.shape, dim))

    def rows(self, start: int = 0, end: int | None = None) -> Tensor:
        """[end - start, dim]; by default the whole table."""
        return self(torch.arange(start, self.num_embeddings if end is None else end, device=self.device))

    @classmethod
    def resolve(cls, reads: Mapping[Any, Spans], request: Request) -> None:
        """For tables of this kind, say where the rows of their spans of `request.ids` are."""
        raise NotImplementedError

    @classmethod
    def read_directly(cls, tables: Sequence[Any], features: Sequence[Feature], bags: Bags, shape: Sequence[int]) -> Any:
        """The result of a read of this kind alone, if it has a kernel for that."""
        return None

    def check_shape(self, saved: Any, what: str, dims: int = 2) -> None:
        shape = (self.num_embeddings, self.embedding_dim)[:dims]
        if tuple(saved.shape) != shape:
            raise ValueError(f"Table {self.name!r}: {what} has shape {shape}, but was saved as {tuple(saved.shape)}.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for part in outer_tables(*self.children()):
            part.zero_grad()

    def settings(self) -> str:
        """What was chosen for this table, for the log."""
        return ""

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.num_embeddings}, {self.embedding_dim}, {self.settings()}".rstrip(", ")

    def _part(self, options: Options, number: int, init: Init) -> Options:
        """The options of a table inside this one."""
        return options | {"init": init, "seed": self.seed + number}


class ComputedTable(Table):
    """Computes each distinct row of a read once. Rows that should start at zero stay zero."""

    def compute(self, ids: Tensor) -> Tensor:
        """The rows of distinct, ascending ids."""
        raise NotImplementedError

    @classmethod
    def compute_all(cls, tables: Sequence[Any], ids: Sequence[Tensor]) -> Sequence[Tensor]:
        return [table.compute(own) for table, own in zip(tables, ids, strict=True)]

    @classmethod
    def resolve(cls, reads: Mapping[Any, Spans], request: Request) -> None:
        read_ids = []
        for table, spans in reads.items():
            ids, places = distinct(request.take(spans))
            ends = ids[:: max(1, len(ids) - 1)].tolist()
            for outside in (end for end in ends if not 0 <= end < table.num_embeddings):
                raise outside_table(table.name, table.num_embeddings, outside)
            request.place(spans, places)
            if isinstance(table.init, ZeroRows) and ends and any(ends[0] <= row <= ends[-1] for row in table.init.rows):
                request.blank(spans, torch.isin(ids, ids.new_tensor(table.init.rows))[places])
            read_ids.append(ids)
        request.sources.update(zip(reads, cls.compute_all(list(reads), read_ids), strict=True))


def outer_tables(*modules: nn.Module) -> Iterator[Table]:
    """The tables in some modules, each once, without those inside them."""
    found: dict[Table, None] = {}
    for module in modules:
        found |= dict.fromkeys([module] if isinstance(module, Table) else outer_tables(*module.children()))
    return iter(found)

"""The dense table: one stored row per id, two differentiable reads, and a gradient that waits for the optimizer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, Unpack

import torch
from torch import Tensor, nn

from recframe_kernels import memory
from recframe_kernels.ops import clock as c
from recframe_kernels.ops.layout import Bags, Contribution, Feature, Gradient, Storage
from recframe_kernels.ops.lookup import lookup
from recframe_kernels.ops.update import sum_duplicates
from recframe_kernels.sharding.gradients import GradientExchange
from recframe_kernels.sharding.placement import Block, Placement
from recframe_kernels.sharding.reads import Fetcher
from recframe_kernels.sharding.tensor import RowSource, ShardedTensor, as_state, pieces_of, row_ranges
from recframe_kernels.tables.base import Options, Table
from recframe_kernels.tables.init import fill
from recframe_kernels.tables.request import Request, Spans

DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class DenseTable(Table):
    """`table(ids)` and `table.rows()` give float32 rows. A `TableOptimizer` merges their gradients into one step.
    A table that has none fills an ordinary dense `.grad`, which any torch optimizer can use.

    Under Adam the stored rows may lag behind the optimizer. Both reads and `state_dict()` catch them up on the fly and
    change nothing; `table.weight` brings the stored rows up to date first; only `parameters()` shows them as stored.

    A `deferred` table takes no memory until it is first used. `shard` leaves each rank a `block` of the table: reads
    still take the table's ids, while `weight` and `storage` are the block's.
    """

    kind, is_dense = "dense", True

    def __init__(
        self, name: str, num_embeddings: int, embedding_dim: int, *, role: str = "", **options: Unpack[Options]
    ) -> None:
        """Inside a dynamic table, the `role` is "slots", which grow, or "cache". Their rows are not drawn."""
        super().__init__(name, num_embeddings, embedding_dim, **options)
        self.role, dtype, device = role, options.get("dtype", torch.float32), options.get("device", "cpu")
        if torch.device(device).type == "meta":
            raise ValueError(f"Table {name!r}: give the real device with deferred=True, in place of the meta device.")
        weight = nn.Parameter(torch.empty(0, embedding_dim, dtype=self._checked(dtype), device=device))
        self._parameters["weight"], self.storage = weight, Storage(name, weight)
        self.is_deferred, self.block = (
            True,
            Block(range(1 if role == "slots" else num_embeddings), range(embedding_dim)),
        )
        self.placement: Placement | None = None
        self.fetcher: Fetcher | None = None  # unless every row is here
        self.exchange: GradientExchange | None = None
        self._contributions: list[Contribution] = []
        self._versions: list[int] = []  # of the contributions' gradient tensors
        if not options.get("deferred"):
            self.build()

    def build(self) -> None:
        """Draw the rows of a deferred table."""
        if self.is_deferred:
            self._allocate(None)

    def hold(self, placement: Placement, rank: int, source: RowSource | None) -> None:
        """Keep one rank's block alone, taken from `source` or else drawn."""
        self.placement, self.block = placement, placement.block(rank)
        self._allocate(source)

    @property
    def weight(self) -> Tensor:
        self.build()
        self.settle()
        return self.storage.weight

    @property
    def device(self) -> torch.device:
        return self.storage.weight.device

    @property
    def nbytes(self) -> int:
        return self.num_embeddings * self.embedding_dim * self.storage.weight.element_size()

    @classmethod
    def resolve(cls, reads: Mapping[Any, Spans], request: Request) -> None:
        request.sources.update(zip(reads, reads, strict=True))

    def rows(self, start: int = 0, end: int | None = None) -> Tensor:
        """[end - start, dim]; by default the whole table, which must then not be changed in place."""
        end = self.num_embeddings if end is None else end
        self.build()
        weight = self.storage.weight
        if self.fetcher or (start, end) != (0, self.num_embeddings):
            return self(torch.arange(start, end, device=weight.device))
        return _CaughtUp.apply(weight, self) if self.storage.lags else weight.float()

    def own_rows(self, rows: slice) -> Tensor:
        """Rows of the block, caught up, in the stored dtype. Not differentiable."""
        weight = self.storage.weight.detach()
        return self.caught_up(rows).to(weight.dtype) if self.storage.lags else weight[rows]

    def caught_up(self, rows: slice) -> Tensor:
        weight = self.storage.weight
        ids, dim = torch.arange(*rows.indices(len(weight)), device=weight.device), weight.shape[1]
        out = memory.empty((len(ids), dim), weight.device)
        return lookup([self.storage], [Feature(0, len(ids), 0, dim)], Bags(ids), out) if len(ids) else out

    def contribute(self, part: Contribution) -> None:
        weight = self.storage.weight
        if weight.requires_grad and self.storage.clock:
            self._contributions.append(part)
            self._versions.append(part.gradient._version)
        elif weight.requires_grad:
            if self.placement:
                raise RuntimeError(f"Table {self.name!r} is sharded, so only a TableOptimizer can train it.")
            ((ids, sums),) = sum_duplicates([Gradient(self.storage, [part])])
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad.index_add_(0, ids.clamp(min=0), sums.to(weight.dtype))

    def gradient(self) -> Gradient | None:
        """What backward has left since the last step or `zero_grad`, or None."""
        dense = self.storage.weight.grad
        if dense is None and not self._contributions:
            return None
        if [part.gradient._version for part in self._contributions] != self._versions:
            raise RuntimeError(f"A gradient given to backward was changed in place before table {self.name!r} stepped.")
        dense = None if dense is None else dense.to_dense().float().contiguous()
        return Gradient(self.storage, self._contributions.copy(), dense, dense is not None)

    def take_gradient(self) -> Gradient | None:
        gradient = self.gradient()
        self._forget_gradient()
        return gradient

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self.exchange:
            self.exchange.finish()
            self.exchange.received.pop(self, None)
        self._forget_gradient()

    def _forget_gradient(self) -> None:
        self._contributions.clear()
        self._versions.clear()
        if self.storage.weight.grad is not None:
            self.storage.weight.grad = None

    def settle(self) -> None:
        """Write the catch-up of every row back."""
        if self.storage.lags:
            for rows in row_ranges(self.storage.weight.shape):
                self.settle_rows(slice(rows.start, rows.stop))
            self.storage.lags = False

    def settle_rows(self, rows: slice) -> None:
        storage = self.storage
        assert storage.clock and storage.last_step is not None
        storage.weight.data[rows] = self.own_rows(rows)
        skipped = storage.clock.now - storage.last_step[rows, None].double()
        for moment, beta in ((storage.momentum, c.BETA1), (storage.square, c.BETA2)):
            assert moment is not None
            moment[rows] *= (storage.clock.host[beta] ** skipped).float()
        storage.last_step[rows] = storage.clock.now

    def load_block(self, target: Tensor, source: RowSource | ShardedTensor, what: str, in_part: bool = False) -> None:
        """Fill `target`, the block's rows or their state, from a value for the whole table, or for its first rows."""
        if not ((in_part or self.role == "slots") and source.shape[1:] == (self.embedding_dim,)[: target.dim() - 1]):
            self.check_shape(source, what, target.dim())
        for rows, values in pieces_of(source, self.block):
            target[rows] = values.detach()

    def tensors(self) -> dict[str, Tensor]:
        """The block's rows as stored, and their optimizer state."""
        self.build()
        found = {name: getattr(self.storage, name) for name in ("weight", "momentum", "square", "last_step")}
        return {name: tensor.data for name, tensor in found.items() if tensor is not None}

    def reserve(self, rows: int) -> None:
        """Grow slots to at least so many. A shard has all its rows from the start."""
        if self.placement or rows <= len(self.block.rows):
            return
        size = min(self.num_embeddings, 1 << (rows - 1).bit_length())
        for name, old in self.tensors().items():
            new = memory.zeros((size, *old.shape[1:]), old.dtype, old.device)
            new[: len(old)] = old
            if name == "weight":
                self.storage.weight.data = new
            else:
                setattr(self.storage, name, new)
        self.block = self.block._replace(rows=range(size))

    def start_rows(self, ids: Tensor, values: Tensor) -> None:
        """Give some of the table's rows new values and fresh optimizer state."""
        (rows, columns), storage = self.block, self.storage
        is_own = (ids >= rows.start) & (ids < rows.stop)
        fresh = {
            "square": storage.initial_square,
            "last_step": storage.clock.now if storage.clock else 0,
            "momentum": 0,
        }
        own = (ids[is_own] - rows.start).to(self.device)
        for name, tensor in self.tensors().items():
            tensor[own] = values[is_own, columns.start : columns.stop].to(tensor) if name == "weight" else fresh[name]

    def settings(self) -> str:
        return str(self.storage.weight.dtype).removeprefix("torch.")

    def _allocate(self, source: RowSource | None) -> None:
        weight = self.storage.weight
        rows = memory.zeros(tuple(map(len, self.block)), weight.dtype, weight.device)
        if source is not None:
            self.load_block(rows, source, "weight")
        elif not self.role:
            fill(rows, self.block, self.embedding_dim, self.init, self.seed)
        weight.data, self.storage.salt, self.is_deferred = rows, self.seed % 2**31, False

    def _checked(self, dtype: torch.dtype) -> torch.dtype:
        if dtype not in DTYPES:
            raise TypeError(f"Table {self.name!r} stores float32, bfloat16 or float16, not {dtype}.")
        return dtype

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        weight = self.storage.weight
        target = fn(weight.new_empty(0))
        self._checked(target.dtype)
        if target.device != weight.device and self.placement:
            raise RuntimeError(f"Table {self.name!r} is sharded, and cannot move. Move it before `shard`.")
        if target.device != weight.device and self.storage.clock:
            # The optimizer's state stays behind, and the optimizer refuses to step until the table is back.
            self.settle()
        super()._apply(fn, recurse)
        self._track_parameter()
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self.build()
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.storage.lags or self.fetcher:
            destination[prefix + "weight"] = as_state(self.placement, self.own_rows)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        weight = self.weight.data  # settled, or the catch-up of the old rows would be applied to the new ones
        source = state_dict.get(prefix + "weight")
        if source is not None and (self.placement or self.role or not isinstance(source, Tensor)):
            self.load_block(weight, source, "weight")
            state_dict = {**state_dict, prefix + "weight": weight}
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._track_parameter()

    def _track_parameter(self) -> None:
        weight = self._parameters["weight"]
        assert weight is not None
        self._checked(weight.dtype)
        weight.data = weight.data.contiguous()
        self.storage.weight = weight


def tables_in(modules: nn.Module | Iterable[nn.Module]) -> list[DenseTable]:
    """Every dense table, those inside other kinds too."""
    root = modules if isinstance(modules, nn.Module) else nn.ModuleList(modules)
    return [module for module in root.modules() if isinstance(module, DenseTable)]


class _CaughtUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, table: DenseTable) -> Tensor:
        return table.caught_up(slice(None))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None

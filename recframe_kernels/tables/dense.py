"""The dense table: one stored row per id, two differentiable reads, and a gradient that waits for the optimizer."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn

from recframe_kernels import memory
from recframe_kernels.ops import clock as c
from recframe_kernels.ops.layout import Bags, Contribution, Feature, Gradient, Storage
from recframe_kernels.ops.lookup import lookup
from recframe_kernels.ops.lookup.reference import feature_view, members
from recframe_kernels.ops.update import sum_duplicates
from recframe_kernels.tables.init import Init, fill, inverse_sqrt_uniform

DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class DenseTable(nn.Module):
    """`table(ids)` and `table.rows()` give float32 rows. A `TableOptimizer` merges their gradients into one step.
    A table that has none fills an ordinary dense `.grad`, which any torch optimizer can use.

    Under Adam the stored rows may lag behind the optimizer. Both reads and `state_dict()` catch them up on the fly and
    change nothing; `table.weight` brings the stored rows up to date first; only `parameters()` shows them as stored.
    """

    def __init__(
        self,
        name: str,
        num_embeddings: int,
        embedding_dim: int,
        *,
        init: Init | None = None,
        seed: int | None = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__()
        if not 0 < num_embeddings <= 2**32 or embedding_dim < 1:
            raise ValueError(
                f"Table {name!r} needs 1 to 2^32 rows and a positive dimension, not {num_embeddings} x {embedding_dim}."
            )
        self.name, self.num_embeddings, self.embedding_dim = name, num_embeddings, embedding_dim
        seed = int(torch.randint(2**62, ())) if seed is None else seed
        rows = memory.zeros((num_embeddings, embedding_dim), self._checked(dtype), torch.device(device))
        fill(rows, init or inverse_sqrt_uniform(num_embeddings, embedding_dim), seed)
        self._parameters["weight"] = weight = nn.Parameter(rows)
        self.storage = Storage(name, weight, salt=seed % 2**31)
        self._contributions: list[Contribution] = []
        self._versions: list[int] = []  # of the contributions' gradient tensors

    @property
    def weight(self) -> Tensor:
        self.settle()
        return self.storage.weight

    def forward(self, ids: Tensor) -> Tensor:
        """[*ids.shape, dim]."""
        dim = self.embedding_dim
        return read([self], [Feature(0, ids.numel(), 0, dim)], Bags(ids), (*ids.shape, dim))

    def rows(self, start: int = 0, end: int | None = None) -> Tensor:
        """[end - start, dim]; by default the whole table, which must then not be changed in place."""
        end = self.num_embeddings if end is None else end
        weight = self.storage.weight
        if (start, end) != (0, self.num_embeddings):
            return self(torch.arange(start, end, device=weight.device))
        return _CaughtUp.apply(weight, self.storage) if self.storage.lags else weight.float()

    def contribute(self, part: Contribution) -> None:
        weight = self.storage.weight
        if weight.requires_grad and self.storage.clock:
            self._contributions.append(part)
            self._versions.append(part.gradient._version)
        elif weight.requires_grad:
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

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._contributions.clear()
        self._versions.clear()
        if self.storage.weight.grad is not None:
            self.storage.weight.grad = None

    @torch.no_grad()
    def settle(self) -> None:
        """Write the catch-up of every row back."""
        storage = self.storage
        if not storage.lags:
            return
        assert storage.clock and storage.last_step is not None
        storage.weight.data.copy_(self.rows())
        skipped = storage.clock.now - storage.last_step[:, None].double()
        for moment, beta in ((storage.momentum, c.BETA1), (storage.square, c.BETA2)):
            assert moment is not None
            moment *= (storage.clock.host[beta] ** skipped).float()
        storage.last_step.fill_(storage.clock.now)
        storage.lags = False

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.num_embeddings}, {self.embedding_dim}, {self.storage.weight.dtype}"

    def _checked(self, dtype: torch.dtype) -> torch.dtype:
        if dtype not in DTYPES:
            raise TypeError(f"Table {self.name!r} stores float32, bfloat16 or float16, not {dtype}.")
        return dtype

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        weight = self.storage.weight
        target = fn(weight.new_empty(0))
        self._checked(target.dtype)
        if target.device != weight.device and self.storage.clock:
            # The optimizer's state stays behind, and the optimizer refuses to step until the table is back.
            self.settle()
        super()._apply(fn, recurse)
        self._track_parameter()
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.storage.lags:
            destination[prefix + "weight"] = self.rows().detach().to(self.storage.weight.dtype)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.settle()  # or the catch-up of the old rows would be applied to the new ones
        super()._load_from_state_dict(*args, **kwargs)
        self._track_parameter()

    def _track_parameter(self) -> None:
        weight = self._parameters["weight"]
        assert weight is not None
        self._checked(weight.dtype)
        weight.data = weight.data.contiguous()
        self.storage.weight = weight


def read(tables: Sequence[DenseTable], features: Sequence[Feature], bags: Bags, shape: Sequence[int]) -> Tensor:
    """`lookup`, differentiable in the tables and in the bags' weights, for ids of any integer dtype and strides."""
    ids, offsets, weights = bags
    bags = Bags(flat_ids(ids, tables), offsets if offsets is None else offsets.long().contiguous())
    weights = None if weights is None else weights.float().contiguous()
    return _Read.apply(anchor(tables), weights, tables, features, bags, shape)


def read_runs(tables: Sequence[DenseTable], ids: Tensor, runs: Sequence[tuple[int, int]]) -> tuple[Tensor, ...]:
    """`tables[i](ids[start:end])` for each run (start, end), in one launch."""
    return _ReadRuns.apply(anchor(tables), tables, flat_ids(ids, tables), runs)


def flat_ids(ids: Tensor, tables: Sequence[DenseTable]) -> Tensor:
    if ids.is_floating_point() and ids.numel():
        raise TypeError(f"Table {tables[0].name!r} takes integer ids, not {ids.dtype}.")
    return ids.long().contiguous().view(-1)


def anchor(tables: Sequence[DenseTable]) -> Tensor | None:
    """One trainable weight, which is enough to make autograd call backward."""
    return next((table.storage.weight for table in tables if table.storage.weight.requires_grad), None)


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: Tensor | None,
        weights: Tensor | None,
        tables: Sequence[DenseTable],
        features: Sequence[Feature],
        bags: Bags,
        shape: Sequence[int],
    ) -> Tensor:
        ctx.tables, ctx.features = tables, features
        ctx.save_for_backward(bags.ids, bags.offsets, weights)
        return lookup([table.storage for table in tables], features, Bags(bags.ids, bags.offsets, weights), shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # Copies, because the caller may refill its buffers for another micro-batch before the step.
        ids, *others = ctx.saved_tensors
        bags = Bags(ids.clone(), *(None if part is None else part.detach().clone() for part in others))
        gradient, features = gradient.detach(), ctx.features
        if not gradient.is_contiguous():
            width = gradient.shape[1] if gradient.dim() == 2 and gradient.stride(1) == 1 else 0
            if all(f.out_start < f.out_stride == width for f in features):  # columns of a wider matrix need no copy
                features = [Feature(f.first_bag, f.bags, f.out_start, gradient.stride(0), f.mean) for f in features]
            else:
                gradient = gradient.contiguous()
        weights_gradient = torch.zeros_like(bags.ids, dtype=torch.float32) if ctx.needs_input_grad[1] else None
        for table, feature in zip(ctx.tables, features, strict=True):
            table.contribute(Contribution(bags, feature, gradient))
            if weights_gradient is not None:
                span, bag, scale = members(bags._replace(weights=None), feature)
                per_id = feature_view(gradient, feature, table.embedding_dim)[bag]
                weights_gradient[span] += scale * (per_id * table(bags.ids[span])).sum(1)
        return None, weights_gradient, None, None, None, None


class _ReadRuns(torch.autograd.Function):
    """A result for each run, since splitting a single one would copy the whole gradient in backward."""

    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor | None, tables: Sequence[DenseTable], ids: Tensor, runs: Sequence[tuple[int, int]]
    ) -> tuple[Tensor, ...]:
        ctx.tables, ctx.runs = tables, runs
        ctx.save_for_backward(ids)
        ctx.set_materialize_grads(False)
        shapes = [(end - start, table.embedding_dim) for table, (start, end) in zip(tables, runs, strict=True)]
        sizes = [count * dim for count, dim in shapes]
        places = zip(runs, shapes, accumulate(sizes, initial=0), strict=False)
        features = [Feature(start, count, out_start, dim) for (start, _), (count, dim), out_start in places]
        rows = lookup([table.storage for table in tables], features, Bags(ids), (sum(sizes),))
        return tuple(part.view(shape) for part, shape in zip(rows.split(sizes), shapes, strict=True))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        ids = ctx.saved_tensors[0].clone()
        for table, (start, end), gradient in zip(ctx.tables, ctx.runs, gradients, strict=True):
            if gradient is not None:
                feature = Feature(0, end - start, 0, table.embedding_dim)
                table.contribute(Contribution(Bags(ids[start:end]), feature, gradient.detach().contiguous()))
        return None, None, None, None


class _CaughtUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, storage: Storage) -> Tensor:
        rows, dim = weight.shape
        every_id = Bags(torch.arange(rows, device=weight.device))
        return lookup([storage], [Feature(0, rows, 0, dim)], every_id, weight.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None

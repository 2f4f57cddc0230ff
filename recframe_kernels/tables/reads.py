"""Differentiable lookups in many tables at once. Backward hands each table its share, and computes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from recframe_kernels import memory
from recframe_kernels.ops.layout import Bags, Contribution, Feature
from recframe_kernels.ops.lookup import lookup
from recframe_kernels.ops.lookup.reference import feature_view, members
from recframe_kernels.sharding.reads import lookup_anywhere

if TYPE_CHECKING:
    from recframe_kernels.tables.dense import DenseTable


def read(tables: Sequence[DenseTable], features: Sequence[Feature], bags: Bags, shape: Sequence[int]) -> Tensor:
    """`lookup`, differentiable in the tables and in the bags' weights, for ids of any integer dtype and strides."""
    ids, offsets, weights = bags
    bags = Bags(flat_ids(ids, tables), offsets if offsets is None else offsets.long().contiguous())
    weights = None if weights is None else weights.float().contiguous()
    return _Read.apply(anchor(tables), weights, tables, features, bags, shape)


def read_runs(tables: Sequence[DenseTable], ids: Tensor, runs: Sequence[tuple[int, int]]) -> tuple[Tensor, ...]:
    """`tables[i](ids[start:end])` for each run (start, end), in one launch."""
    return _ReadRuns.apply(anchor(tables), tables, flat_ids(ids, tables), runs)


def lookup_tables(
    tables: Sequence[DenseTable], features: Sequence[Feature], bags: Bags, shape: Sequence[int]
) -> Tensor:
    """`lookup`, wherever the tables' rows are. Not differentiable."""
    out = memory.empty(shape, tables[0].storage.weight.device)
    if not any(table.fetcher or table.is_deferred for table in tables):
        return lookup([table.storage for table in tables], features, bags, out)
    for table in tables:
        table.build()
    lookup_anywhere(tables, features, bags, out)
    return out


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
        return lookup_tables(tables, features, Bags(bags.ids, bags.offsets, weights), shape)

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
        rows = lookup_tables(tables, features, Bags(ids), (sum(sizes),))
        return tuple(part.view(shape) for part, shape in zip(rows.split(sizes), shapes, strict=True))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        ids = ctx.saved_tensors[0].clone()
        for table, (start, end), gradient in zip(ctx.tables, ctx.runs, gradients, strict=True):
            if gradient is not None:
                feature = Feature(0, end - start, 0, table.embedding_dim)
                table.contribute(Contribution(Bags(ids[start:end]), feature, gradient.detach().contiguous()))
        return None, None, None, None

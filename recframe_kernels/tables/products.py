"""Inner products of rows of two tables, the core of matrix factorization."""

from typing import Any

import torch
from torch import Tensor

from recframe_kernels.ops.layout import Bags, Contribution, Feature
from recframe_kernels.ops.row_dots import row_dots
from recframe_kernels.tables.base import Table
from recframe_kernels.tables.dense import DenseTable
from recframe_kernels.tables.reads import anchor, flat_ids, lookup_tables


def row_products(left: Table, left_ids: Tensor, right: Table, *right_ids: Tensor) -> tuple[Tensor, ...]:
    """`(left(left_ids) * right(ids)).sum(1)` for each of `right_ids`, all of one length, in one lookup."""
    if left.embedding_dim != right.embedding_dim:
        raise ValueError(f"Tables {left.name!r} and {right.name!r} differ in dimension.")
    if not (left.is_dense and right.is_dense):
        return (left(left_ids) * right(torch.stack(right_ids))).sum(2).unbind()
    ids = flat_ids(torch.stack([left_ids, *right_ids]), [left])
    return _RowProducts.apply(anchor([left, right]), left, right, ids, len(right_ids))


class _RowProducts(torch.autograd.Function):
    """A row's gradient is its partner's row times a number, so backward computes nothing: it hands each table the rows
    that forward read, with the products' gradients as their weights."""

    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor | None, left: DenseTable, right: DenseTable, ids: Tensor, count: int
    ) -> tuple[Tensor, ...]:
        size, dim = len(ids) // (1 + count), left.embedding_dim
        features = [Feature(i * size, size, i * size * dim, dim) for i in range(1 + count)]
        rows = lookup_tables([left] + [right] * count, features, Bags(ids), (1 + count, size, dim))
        ctx.read = left, right, ids, rows
        return row_dots(rows).unbind()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        left, right, ids, rows = ctx.read
        _, size, dim = rows.shape
        left_ids, *right_ids = ids.view(len(rows), size).unbind()
        for i, gradient in enumerate(gradients):
            weights = gradient.detach().clone(memory_format=torch.contiguous_format)
            left.contribute(
                Contribution(Bags(left_ids, None, weights), Feature(0, size, (1 + i) * size * dim, dim), rows)
            )
            right.contribute(Contribution(Bags(right_ids[i], None, weights), Feature(0, size, 0, dim), rows))
        return None, None, None, None, None

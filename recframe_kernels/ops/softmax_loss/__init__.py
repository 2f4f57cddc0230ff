"""Full softmax cross-entropy against a table, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recframe_kernels.ops.backend import implementation
from recframe_kernels.ops.linear import linear

_LOGITS_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 26}  # on the CPU they should stay in the cache
_LEAST_ROWS = 64


def softmax_loss(queries: Tensor, items: Tensor, targets: Tensor) -> Tensor:
    """The summed cross-entropy of the logits `queries @ items.T` ([n, dim], [items, dim]) at `targets` [n]."""
    return _SoftmaxLoss.apply(queries.float(), items.float(), targets.long().contiguous())


class _SoftmaxLoss(torch.autograd.Function):
    """The gradients are taken in forward, while a block of logits is at hand, so no product is computed twice."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, items: Tensor, targets: Tensor) -> Tensor:
        to_gradient = implementation("softmax_loss", queries.device).logits_to_gradient
        losses, query_gradient = queries.new_empty(len(queries)), torch.empty_like(queries)
        item_gradient = items.new_zeros(items.T.shape)
        rows = max(1, _LOGITS_AT_ONCE.get(queries.device.type, 1 << 24) // len(items) // _LEAST_ROWS) * _LEAST_ROWS
        for start in range(0, len(queries), rows):
            block = slice(start, start + rows)
            logits = linear(queries[block], items).float()
            losses[block] = to_gradient(logits, targets[block])
            query_gradient[block] = linear(logits, items.T)
            item_gradient += linear(queries[block].T, logits.T)
        ctx.save_for_backward(query_gradient, item_gradient.T.contiguous())
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        query_gradient, item_gradient = ctx.saved_tensors
        return query_gradient * gradient, item_gradient * gradient, None

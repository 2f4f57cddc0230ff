"""The sparse optimizer step: sum each row's gradients in a fixed order, then update the row once."""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from recframe_kernels.ops.backend import backend_for, implementation
from recframe_kernels.ops.layout import Gradient


class Rule(IntEnum):
    SGD = 0
    ADAGRAD = 1
    ROWWISE_ADAGRAD = 2
    RMSPROP = 3
    ADAM = 4
    SPARSE_ADAM = 5
    PARTIAL_ROWWISE_ADAM = 6


def update(rule: Rule, gradients: Sequence[Gradient], scale: Tensor | None = None) -> None:
    """Take the step that each table's clock has prepared, on its gradient times `scale` (one float32).

    bfloat16 and float16 rows are rounded stochastically, by a hash of (salt, step, position), so that updates below
    their precision add up and runs still repeat.
    """
    by_engine: dict[Any, list[Gradient]] = defaultdict(list)
    for gradient in gradients:
        if not gradient.is_empty:
            by_engine[gradient.table.engine].append(gradient)
    for engine, own in by_engine.items():
        (engine or implementation("update", own[0].table.weight.device)).update(rule, own, scale)


def sum_duplicates(gradients: Sequence[Gradient]) -> list[tuple[Tensor, Tensor]]:
    """The first half of `update`: for each table, the ids [u] that it would update, ascending, and their sums [u, dim].

    To keep shapes static, a GPU may append ids of -1 with sums of zero.
    """
    return implementation("update", gradients[0].table.weight.device).sum_duplicates(gradients)


def distinct_sums(gradients: Sequence[Gradient]) -> list[tuple[Tensor, Tensor]]:
    """The same with no padding, for which a GPU must be waited for. It takes empty gradients too."""
    filled = [gradient for gradient in gradients if not gradient.is_empty]
    summed, results = iter(sum_duplicates(filled) if filled else ()), []
    is_padded = bool(filled) and backend_for(filled[0].table.weight.device) == "cuda"
    for gradient in gradients:
        if gradient.is_empty:
            none = gradient.table.weight.detach()[:0].float()
            results.append((none.new_empty(0, dtype=torch.int64), none))
            continue
        ids, sums = next(summed)
        if is_padded:
            count = int((ids >= 0).sum())
            ids, sums = ids[:count], sums[:count]
        results.append((ids, sums))
    return results

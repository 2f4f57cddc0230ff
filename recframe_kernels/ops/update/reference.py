from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from recframe_kernels.ops import clock as c
from recframe_kernels.ops.layout import Gradient, Storage
from recframe_kernels.ops.lookup.reference import caught_up, feature_view, members
from recframe_kernels.ops.update import Rule

RowMean = Callable[[Tensor], Tensor]  # [rows, columns] -> [rows, 1]


def update(rule: Rule, gradients: Sequence[Gradient], scale: Tensor | None) -> None:
    for gradient, (ids, sums) in zip(gradients, sum_duplicates(gradients), strict=True):
        update_rows(rule, gradient.table, ids, sums, scale, lambda squares: squares.mean(1, keepdim=True))


@torch.no_grad()
def update_rows(rule: Rule, table: Storage, ids: Tensor, sums: Tensor, scale: Tensor | None, mean: RowMean) -> None:
    """The second half of `update`. A row-wise rule averages a row's squares by `mean`."""
    rows = caught_up(table, ids) if table.lags else table.weight[ids].float()
    table.weight[ids] = _round(_step(rule, table, ids, rows, sums if scale is None else sums * scale, mean), table)


def sum_duplicates(gradients: Sequence[Gradient]) -> list[tuple[Tensor, Tensor]]:
    return [_sum(gradient) for gradient in gradients]


def _sum(gradient: Gradient) -> tuple[Tensor, Tensor]:
    weight = gradient.table.weight
    ids, values = [], []
    if gradient.every_row:
        ids.append(torch.arange(len(weight), device=weight.device))
        values.append(torch.zeros_like(weight, dtype=torch.float32) if gradient.dense is None else gradient.dense)
    for bags, feature, result_gradient in gradient.contributions:
        span, bag, scale = members(bags, feature)
        ids.append(bags.ids[span])
        values.append(feature_view(result_gradient, feature, weight.shape[1])[bag] * scale[:, None])
    distinct, slot = torch.cat(ids).unique(return_inverse=True)
    sums = torch.zeros(len(distinct), weight.shape[1], dtype=torch.float64, device=weight.device)
    return distinct, sums.index_put_((slot,), torch.cat(values).double(), accumulate=True).float()


def _step(rule: Rule, table: Storage, ids: Tensor, w: Tensor, g: Tensor, mean: RowMean) -> Tensor:
    assert table.clock
    now = table.clock.now
    lr, eps, beta1, beta2, l2, decay, correction1, correction2 = table.clock.host[c.LR : c.HEADER].tolist()
    g = g + l2 * w
    if rule == Rule.SGD:
        return w - lr * g

    assert table.square is not None
    skipped: Tensor | int = 0
    if table.last_step is not None:
        skipped = now - table.last_step[ids, None].double()
        table.last_step[ids] = now + 1
    squares = table.square[:, None] if table.square.dim() == 1 else table.square
    g2 = mean(g.square()) if table.square.dim() == 1 else g.square()
    if rule in (Rule.ADAGRAD, Rule.ROWWISE_ADAGRAD):
        squares[ids] = v = squares[ids] + g2
    else:
        squares[ids] = v = (beta2 ** (skipped + 1) * squares[ids] + (1 - beta2) * g2).float()
    if table.momentum is None:
        return w - lr * g / (v.sqrt() + eps)

    table.momentum[ids] = m = (beta1 ** (skipped + 1) * table.momentum[ids] + (1 - beta1) * g).float()
    if rule == Rule.SPARSE_ADAM:  # torch.optim.SparseAdam adds eps before the bias correction
        eps /= correction2
    return (1 - lr * decay) * w - lr / correction1 * m / (v.sqrt() / correction2 + eps)


def _round(rows: Tensor, table: Storage) -> Tensor:
    """Add a random fraction of the last kept bit, and cut off what the weight's dtype has no room for."""
    assert table.clock
    if table.weight.dtype == torch.float32:
        return rows
    lost = 1 << (16 if table.weight.dtype == torch.bfloat16 else 13)
    generator = torch.Generator().manual_seed(table.salt + table.clock.now)
    noise = torch.randint(lost, rows.shape, generator=generator, dtype=torch.int32).to(rows.device)
    return ((rows.view(torch.int32) + noise) & -lost).view(torch.float32).to(table.weight.dtype)

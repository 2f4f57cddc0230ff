"""Differentiable reductions over a training batch, whether one rank has it all or each has a slice.

The job's loss is the mean of the ranks' losses, weighted by their rows. So a plain mean over rows needs nothing from
here, and neither does a term that reads no row. Sums, norms, batch statistics and in-batch negatives do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from recframe.distributed.ranks import rank, world_size

_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
_is_split = False


@contextmanager
def split_batch(is_split: bool) -> Iterator[None]:
    """Inside, each rank holds a slice of the batch. Anywhere else, as in evaluation, the reductions stay local."""
    global _is_split
    before, _is_split = _is_split, is_split
    try:
        yield
    finally:
        _is_split = before


def batch_sum(own: Tensor) -> Tensor:
    """The sum of a value that each rank has computed on its slice."""
    return _SumOverRanks.apply(own) if _is_split else own


def batch_mean(values: Tensor, count: int | None = None) -> Tensor:
    """The mean of all ranks' `values`; or, given how many terms they are the sums of, the mean of those. 0 if none."""
    if count is None and not _is_split and values.numel():
        return values.mean()
    total = values.float().sum()
    total, terms = batch_sum(torch.stack([total, torch.full_like(total, values.numel() if count is None else count)]))
    return total / terms.clamp(min=1)


def all_rows(own: Tensor) -> tuple[Tensor, int]:
    """The rows of all ranks in order, and where this rank's start."""
    if not _is_split:
        return own, 0
    lengths = torch.zeros(world_size(), dtype=torch.int64)
    lengths[rank()] = len(own)
    dist.all_reduce(lengths)
    before, after = int(lengths[: rank()].sum()), int(lengths[rank() + 1 :].sum())
    return batch_sum(F.pad(own, (0, 0) * (own.dim() - 1) + (before, after))), before


def share_batch_statistics(model: nn.Module) -> None:
    """Make the model's batch norms see the whole batch. `nn.SyncBatchNorm` does that on GPUs only."""
    for module in model.modules():
        if isinstance(module, _BATCH_NORMS):
            module.forward = partial(_batch_norm, module)  # type: ignore[method-assign]


def _batch_norm(norm: Any, x: Tensor) -> Tensor:
    if not _is_split or (not norm.training and norm.track_running_stats):
        return type(norm).forward(norm, x)
    features = x.transpose(1, -1).float()
    rows = features.flatten(0, -2)
    totals = batch_sum(F.pad(rows.sum(0), (0, 1), value=len(rows)))
    mean, count = totals[:-1] / totals[-1], totals[-1].detach()
    variance = batch_sum((rows - mean).square().sum(0)) / count
    if norm.track_running_stats:
        with torch.no_grad():
            norm.num_batches_tracked += 1
            weight = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
            norm.running_mean.lerp_(mean, weight)
            norm.running_var.lerp_(variance * count / (count - 1), weight)
    features = (features - mean) * (variance + norm.eps).rsqrt()
    return (features * norm.weight + norm.bias if norm.affine else features).transpose(1, -1).to(x.dtype)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        dist.all_reduce(total := own.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)

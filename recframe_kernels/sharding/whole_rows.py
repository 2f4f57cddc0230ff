"""What an optimizer must add up over the shards."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from recframe_kernels.ops.layout import Gradient
from recframe_kernels.ops.update import Rule, distinct_sums
from recframe_kernels.ops.update.reference import update_rows


def norm_over_ranks(norm: Tensor, norm_type: float) -> Tensor:
    """The norm of a vector of which each rank has a part, from those parts' norms."""
    norms = norm.new_zeros(dist.get_world_size())
    norms[dist.get_rank()] = norm
    dist.all_reduce(norms)
    return torch.linalg.vector_norm(norms, norm_type)


def update_columns(rule: Rule, gradients: Sequence[Gradient], dims: Sequence[int], scale: Tensor | None) -> None:
    """A row-wise rule on blocks of columns. All blocks update the same rows, and keep the whole row's state."""
    for gradient, dim, (ids, sums) in zip(gradients, dims, distinct_sums(gradients), strict=True):
        update_rows(rule, gradient.table, ids, sums, scale, partial(_mean_over_ranks, dim=dim))


def _mean_over_ranks(squares: Tensor, dim: int) -> Tensor:
    rows = torch.tensor(len(squares), device=squares.device)
    dist.all_reduce(rows, dist.ReduceOp.MAX)  # a rank with no column has no row either
    sums = F.pad(squares.sum(1), (0, int(rows) - len(squares)))
    dist.all_reduce(sums)
    return sums[: len(squares), None] / dim

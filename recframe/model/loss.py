"""Losses and penalties."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recframe_kernels.ops.softmax_loss import softmax_loss as summed_softmax_loss


class BPRLoss(nn.Module):
    """The mean of -log(gamma + sigmoid(positive - negative))."""

    def __init__(self, gamma: float = 1e-10) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, pos_score: Tensor, neg_score: Tensor) -> Tensor:
        return -((pos_score - neg_score).float().sigmoid() + self.gamma).log().mean()


class RegLoss(nn.Module):
    """The sum of the tensors' L2 norms, unsquared."""

    def forward(self, parameters: Iterable[Tensor]) -> Tensor:
        return torch.stack([parameter.norm() for parameter in parameters]).sum()


class EmbLoss(nn.Module):
    """The sum of the tensors' p-norms over the batch size; with `require_pow`, of their p-th powers over p."""

    def __init__(self, norm: float = 2) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, *embeddings: Tensor, require_pow: bool = False) -> Tensor:
        norms = torch.stack([torch.linalg.vector_norm(embedding, self.norm) for embedding in embeddings])
        return (norms**self.norm / self.norm if require_pow else norms).sum() / len(embeddings[-1])


class EmbMarginLoss(nn.Module):
    """By how much the rows' sums of powers exceed 1, in total."""

    def __init__(self, power: float = 2) -> None:
        super().__init__()
        self.power = power

    def forward(self, *embeddings: Tensor) -> Tensor:
        return torch.stack([((embedding**self.power).sum(1) - 1).relu().sum() for embedding in embeddings]).sum()


def bpr_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """The mean of -log sigmoid(positive - negative). Unlike `BPRLoss`, it still learns from a badly ordered pair."""
    return F.softplus(negative - positive).mean()


def softmax_loss(queries: Tensor, items: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy of `queries @ items.T` at `targets`. The logits are never held whole."""
    return summed_softmax_loss(queries, items, targets) / max(1, len(queries))

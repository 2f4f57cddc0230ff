"""Masked top-k."""

import torch
from torch import Tensor

from recframe_kernels.ops.backend import implementation


def masked_topk(scores: Tensor, k: int, exclude: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
    """The k best of each row of `scores` [rows, n], best first, as (float32 values, int64 columns), each [rows, k].

    `exclude` is (columns, offsets): row r skips `columns[offsets[r]:offsets[r + 1]]`. A score of -inf is skipped too,
    and a row that runs out is filled with -inf and column -1. Ties go to the lower column. NaN ranks as +inf does.
    """
    if scores.dim() != 2 or k < 1:
        raise ValueError(f"masked_topk needs scores [rows, n] and k >= 1, not {tuple(scores.shape)} and {k}.")
    if exclude is None:
        exclude = scores.new_zeros(0), scores.new_zeros(len(scores) + 1)
    columns, offsets = (part.to(scores.device, torch.int64).contiguous() for part in exclude)
    if len(offsets) != len(scores) + 1:
        raise ValueError(f"{len(scores)} rows need {len(scores) + 1} offsets, with the final end; got {len(offsets)}.")
    scores = scores.detach().float().contiguous()
    return implementation("topk", scores.device).masked_topk(scores, k, columns, offsets)

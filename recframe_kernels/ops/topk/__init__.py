"""Masked top-k."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from recframe_kernels.ops.backend import implementation

Lists = tuple[Tensor, Tensor]  # (columns, offsets): row r has columns[offsets[r]:offsets[r + 1]]

_SCORES_PER_TILE = {"cpu": 1 << 22, "cuda": 1 << 27}  # on the CPU a tile should stay in the cache


def masked_topk(scores: Tensor, k: int, exclude: Lists | None = None) -> tuple[Tensor, Tensor]:
    """The k best of each row of `scores` [rows, n], best first, as (float32 values, int64 columns), each [rows, k].

    A row skips the columns that `exclude` lists for it, and any score of -inf. A row that runs out is filled with -inf
    and column -1. Ties go to the lower column. NaN ranks as +inf does.
    """
    if scores.dim() != 2 or k < 1:
        raise ValueError(f"masked_topk needs scores [rows, n] and k >= 1, not {tuple(scores.shape)} and {k}.")
    exclude = checked_lists(exclude, len(scores), scores.shape[1], scores.device)
    return implementation("topk", scores.device).masked_topk(scores.detach().float().contiguous(), k, *exclude)


def topk_of_tiles(
    tiles: Iterable[Tensor], k: int, exclude: Lists | None = None, demote: Lists | None = None
) -> tuple[Tensor, Tensor]:
    """`masked_topk` of float32 scores that come a few rows at a time, and are overwritten.

    The scores that `demote` lists step down to the next float, which puts them behind any that they tie with.
    """
    tops: list[tuple[Tensor, Tensor]] = []
    start = 0
    for scores in tiles:
        end = start + len(scores)
        if not tops:
            exclude = exclude and (exclude[0].to(scores.device, torch.int64), exclude[1].to(scores.device))
        if demote:
            offsets = demote[1][start : end + 1]
            rows, columns = torch.repeat_interleave(offsets.diff()), demote[0][int(offsets[0]) : int(offsets[-1])]
            cells = rows.to(scores.device), columns.to(scores.device)
            scores[cells] = scores[cells].nextafter(scores.new_full((), -torch.inf))
        tops.append(masked_topk(scores, k, exclude and (exclude[0], exclude[1][start : end + 1])))
        start = end
    return torch.cat([values for values, _ in tops]), torch.cat([columns for _, columns in tops])


def rows_per_tile(width: int, device: torch.device) -> int:
    return max(1, _SCORES_PER_TILE.get(device.type, 1 << 24) // max(1, width))


def checked_lists(lists: Lists | None, rows: int, width: int, device: torch.device) -> Lists:
    """The lists as kernels take them. On a GPU the kernel checks their values, since that would stall the stream."""
    if lists is None:
        lists = torch.zeros(0, device=device), torch.zeros(rows + 1, device=device)
    columns, offsets = (part.to(device, torch.int64).contiguous() for part in lists)
    if len(offsets) != rows + 1:
        raise ValueError(f"{rows} rows need {rows + 1} offsets, with the final end; got {len(offsets)}.")
    if device.type == "cpu":
        starts = offsets.numpy()
        if starts[0] < 0 or starts[-1] > len(columns) or (starts[1:] < starts[:-1]).any():
            raise ValueError(f"The offsets must never fall, and must stay within the {len(columns)} listed columns.")
        if (columns.numpy()[starts[0] : starts[-1]].view(np.uint64) >= width).any():
            raise IndexError(f"A listed column is outside the {width} columns of the scores.")
    return columns, offsets

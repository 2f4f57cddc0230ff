"""Padded sequences laid end to end, so that layers spend nothing on padding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from recframe.data.ragged import offsets_of

_BUCKET = 64  # libraries build a kernel for each shape, so the number of tokens is rounded up to this


class Packing:
    """Sequence s is tokens `offsets[s]` to `offsets[s + 1]`. A few filler tokens, all zeros, follow the last."""

    def __init__(self, lengths: Tensor, width: int) -> None:
        self.offsets = offsets_of(lengths)
        positions = torch.arange(width, device=lengths.device).expand(len(lengths), -1)
        self._cells = (positions < lengths[:, None]).flatten().nonzero()[:, 0]
        self.positions = self.pack(positions)

    def pack(self, padded: Tensor) -> Tensor:
        """[batch, width, ...] -> [tokens, ...]"""
        tokens = padded.flatten(0, 1).index_select(0, self._cells)
        return F.pad(tokens, (0, 0) * (tokens.dim() - 1) + (0, -len(tokens) % _BUCKET))

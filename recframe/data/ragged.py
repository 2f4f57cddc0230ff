"""A column of lists, stored flat."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor


def offsets_of(lengths: Tensor) -> Tensor:
    """[N] lengths -> [N + 1] int64 offsets, from 0."""
    offsets = torch.zeros(len(lengths) + 1, dtype=torch.int64, device=lengths.device)
    torch.cumsum(lengths, 0, dtype=torch.int64, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `values[offsets[i]:offsets[i + 1]]`. Offsets are int64, from 0 to `len(values)`."""

    values: Tensor
    offsets: Tensor

    @classmethod
    def from_lengths(cls, values: Tensor, lengths: Tensor) -> Ragged:
        return cls(values, offsets_of(lengths))

    @classmethod
    def from_spans(cls, values: Tensor, starts: Tensor, lengths: Tensor) -> Ragged:
        """Row i is a copy of `values[starts[i]:starts[i] + lengths[i]]`."""
        offsets = offsets_of(lengths)
        index = torch.repeat_interleave(starts - offsets[:-1], lengths)
        index += torch.arange(len(index), device=index.device)
        return cls(values.index_select(0, index), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Tensor) -> Ragged:
        return self.take(rows)

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    def row_ids(self) -> Tensor:
        """The row of each value, [len(values)]."""
        return torch.repeat_interleave(self.lengths)

    def take(self, rows: Tensor) -> Ragged:
        """The given rows ([B] ids), in that order."""
        starts = self.offsets[rows]
        return Ragged.from_spans(self.values, starts, self.offsets[rows + 1] - starts)

    def keep(self, mask: Tensor) -> Ragged:
        """The same rows, with only the values that `mask` ([len(values)]) marks."""
        return Ragged(self.values[mask], offsets_of(mask)[self.offsets])

    def holds(self, other: Ragged) -> Tensor:
        """For each value of `other`, whether the same row here, which must be ascending, has it."""
        ours, theirs = ((part.row_ids() << 32) + part.values for part in (self, other))
        if not len(ours):
            return torch.zeros_like(theirs, dtype=torch.bool)
        return ours[torch.searchsorted(ours, theirs).clamp_(max=len(ours) - 1)] == theirs

    @classmethod
    def join_rows(cls, parts: list[Ragged]) -> Ragged:
        """Row i is row i of each part, one after another."""
        if len(parts) == 1:
            return parts[0]
        stacked = cls.from_lengths(torch.cat([p.values for p in parts]), torch.cat([p.lengths for p in parts]))
        woven = stacked[torch.arange(len(stacked), device=stacked.values.device).view(len(parts), -1).T.flatten()]
        return cls(woven.values, woven.offsets[:: len(parts)].contiguous())

    def padded(self, rows: Tensor | None = None, width: int | None = None) -> Tensor:
        """`rows` (any shape; default all) as [*rows.shape, width], cut or zero-padded on the right.

        The default width is that of the longest of these rows.
        """
        starts, ends = (
            (self.offsets[:-1], self.offsets[1:]) if rows is None else (self.offsets[rows], self.offsets[rows + 1])
        )
        if width is None:
            width = int((ends - starts).max()) if starts.numel() else 0
        if not len(self.values):
            return self.values.new_zeros((*starts.shape, width))
        index = starts.unsqueeze(-1) + torch.arange(width, device=starts.device)
        beyond = index >= ends.unsqueeze(-1)
        return self.values.take(index.masked_fill_(beyond, 0)).masked_fill_(beyond, 0)

    def to(self, device: torch.device | str) -> Ragged:
        return Ragged(self.values.to(device), self.offsets.to(device))


Column = Tensor | Ragged
Columns = dict[str, Column]


def cat_columns(columns: list[Column]) -> Column:
    """Columns of one kind, one after another."""
    if lists := [column for column in columns if isinstance(column, Ragged)]:
        return Ragged.from_lengths(torch.cat([c.values for c in lists]), torch.cat([c.lengths for c in lists]))
    return torch.cat([column for column in columns if isinstance(column, Tensor)])

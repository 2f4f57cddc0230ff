"""Shi et al., Compositional Embeddings Using Complementary Partitions for Memory-Efficient Recommendation. KDD 2020."""

import math
from dataclasses import dataclass
from typing import Unpack

import torch
from torch import Tensor

from recframe_kernels.tables.base import ComputedTable, Options, Table
from recframe_kernels.tables.dense import DenseTable
from recframe_kernels.tables.init import Normal

_MOST_ROWS_LEFT_DENSE = 200


@dataclass(frozen=True)
class QR:
    """Row i combines row `i // collisions` of one table with row `i % collisions` of another, before any pooling."""

    collisions: int = 4
    combine: str = "mult"  # or "add", or "concat" of two halves

    def __post_init__(self) -> None:
        if self.collisions < 2 or self.combine not in ("mult", "add", "concat"):
            raise ValueError(f"QR needs 2 or more collisions, and to combine by mult, add or concat; got {self}.")

    def build(self, name: str, rows: int, dim: int, **options: Unpack[Options]) -> Table:
        gains = rows > max(_MOST_ROWS_LEFT_DENSE, 2 * self.collisions) and (dim > 1 or self.combine != "concat")
        return QRTable(name, rows, dim, self, **options) if gains else DenseTable(name, rows, dim, **options)


class QRTable(ComputedTable):
    kind = "qr"

    def __init__(self, name: str, rows: int, dim: int, chosen: QR, **options: Unpack[Options]) -> None:
        super().__init__(name, rows, dim, **options)
        self.chosen, std = chosen, math.sqrt(self.init.variance)
        stds = {"mult": (std, 1.0), "add": (std / math.sqrt(2),) * 2, "concat": (std, std)}[chosen.combine]
        dims = (dim - dim // 2, dim // 2) if chosen.combine == "concat" else (dim, dim)
        first, second = (self._part(options, i, Normal(stds[i])) for i in range(2))
        self.quotients = DenseTable(f"{name}:quotients", -(-rows // chosen.collisions), dims[0], **first)
        self.remainders = DenseTable(f"{name}:remainders", chosen.collisions, dims[1], **second)

    def compute(self, ids: Tensor) -> Tensor:
        collisions, combine = self.chosen.collisions, self.chosen.combine
        parts = self.quotients(ids // collisions), self.remainders(ids % collisions)
        return (
            torch.cat(parts, 1)
            if combine == "concat"
            else torch.mul(*parts)
            if combine == "mult"
            else torch.add(*parts)
        )

    def settings(self) -> str:
        return f"{self.chosen.collisions} collisions, {self.chosen.combine}"

"""Ginart et al., Mixed Dimension Embeddings with Application to Memory-Efficient Recommendation Systems. 2019."""

import math
from dataclasses import dataclass
from typing import Unpack

from torch import Tensor

from recframe_kernels.tables.base import ComputedTable, Options, Table
from recframe_kernels.tables.dense import DenseTable
from recframe_kernels.tables.init import Normal

_ROWS_AT_FULL_WIDTH = 200


@dataclass(frozen=True)
class MixedDim:
    """Narrow rows, and a projection to the table's dimension. The more rows, the narrower, by the power `alpha`."""

    dim: int | None = None  # the narrow dimension, if not by that rule
    alpha: float = 0.3

    def __post_init__(self) -> None:
        if (self.dim is not None and self.dim < 1) or self.alpha < 0:
            raise ValueError(f"MixedDim needs a positive dim, and an alpha of 0 or more; got {self}.")

    def build(self, name: str, rows: int, dim: int, **options: Unpack[Options]) -> Table:
        narrow = self.dim or 2 ** max(1, int(math.log2(dim * (_ROWS_AT_FULL_WIDTH / rows) ** self.alpha)))
        if narrow * (rows + dim) >= rows * dim:
            return DenseTable(name, rows, dim, **options)
        return MixedDimTable(name, rows, dim, narrow, **options)


class MixedDimTable(ComputedTable):
    kind = "mixed_dim"

    def __init__(self, name: str, rows: int, dim: int, narrow: int, **options: Unpack[Options]) -> None:
        super().__init__(name, rows, dim, **options)
        self.narrow = DenseTable(
            f"{name}:narrow", rows, narrow, **self._part(options, 0, Normal(self.init.variance**0.5))
        )
        self.projection = DenseTable(f"{name}:projection", narrow, dim, **self._part(options, 1, Normal(narrow**-0.5)))

    def compute(self, ids: Tensor) -> Tensor:
        return self.narrow(ids) @ self.projection.rows()

    def settings(self) -> str:
        return f"projected from dimension {self.narrow.embedding_dim}"

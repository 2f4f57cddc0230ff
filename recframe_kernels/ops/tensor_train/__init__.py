"""Rows of tensor trains. Entry (i, j) of a table is the product over k of the matrices core_k[i_k, :, j_k, :]."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from recframe_kernels.ops.backend import implementation


class Shape(NamedTuple):
    """Digits run most significant first. A row of core k is [ranks[k], columns[k], ranks[k + 1]]; only the last core's
    is [columns[k], ranks[k]], which keeps a rank innermost."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    ranks: tuple[int, ...]  # one more than there are cores, with 1 at both ends

    @property
    def widths(self) -> list[int]:
        return [self.ranks[k] * columns * self.ranks[k + 1] for k, columns in enumerate(self.columns)]

    @property
    def divisors(self) -> list[int]:
        """`id // divisors[k]` is an id's first k + 1 digits."""
        return [math.prod(self.rows[k + 1 :]) for k in range(len(self.rows))]


class Train(NamedTuple):
    shape: Shape
    cores: Sequence[Tensor]  # float32, contiguous
    ids: Tensor  # ascending, and within the product of shape.rows


def train_rows(trains: Sequence[Train]) -> Sequence[Tensor]:
    """[ids, dim] for each train, differentiable in its cores. A prefix of digits that ids share is computed once."""
    return implementation("tensor_train", trains[0].ids.device).train_rows(trains)

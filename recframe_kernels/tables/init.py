"""Initial rows. They depend on (seed, row) alone, so any part of a table can be drawn by itself, on any device."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from recframe_kernels.sharding.placement import Block, overlap, within

_BLOCK_ROWS = 4096  # rows that share one random stream; changing it changes every seeded result


class Init(Protocol):
    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray: ...


@dataclass(frozen=True)
class Normal:
    std: float

    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return generator.standard_normal(shape, dtype=np.float32) * np.float32(self.std)


@dataclass(frozen=True)
class Uniform:
    """Uniform between -bound and bound."""

    bound: float

    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return (generator.random(shape, dtype=np.float32) - np.float32(0.5)) * np.float32(2 * self.bound)


def xavier_normal(rows: int, dim: int) -> Init:
    return Normal(math.sqrt(2 / (rows + dim)))


def xavier_uniform(rows: int, dim: int) -> Init:
    return Uniform(math.sqrt(6 / (rows + dim)))


def inverse_sqrt_uniform(rows: int, dim: int) -> Init:
    """DLRM's and TorchRec's choice."""
    return Uniform(math.sqrt(1 / rows))


@dataclass(frozen=True)
class ZeroRows:
    """`init`, but for some rows that start at zero, such as a pad's."""

    init: Init
    rows: tuple[int, ...]

    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return self.init.draw(generator, shape)


def fill(target: torch.Tensor, block: Block, dim: int, init: Init, seed: int) -> None:
    """Draw a block of a table that is `dim` wide."""
    rows, columns = block
    for start in range(rows.start - rows.start % _BLOCK_ROWS, rows.stop, _BLOCK_ROWS):
        drawn = range(start, min(start + _BLOCK_ROWS, rows.stop))
        values = init.draw(np.random.default_rng([seed, start // _BLOCK_ROWS]), (len(drawn), dim))
        own = overlap(drawn, rows)
        target[within(own, rows)] = torch.from_numpy(values[within(own, drawn), columns.start : columns.stop])
    if isinstance(init, ZeroRows):
        target[[row - rows.start for row in init.rows if row in rows]] = 0

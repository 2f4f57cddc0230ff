"""Initial rows. They depend on (seed, row) alone, so any part of a table can be drawn by itself, on any device."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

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


def fill(rows: torch.Tensor, init: Init, seed: int) -> None:
    for block, start in enumerate(range(0, len(rows), _BLOCK_ROWS)):
        part = rows[start : start + _BLOCK_ROWS]
        part.copy_(torch.from_numpy(init.draw(np.random.default_rng([seed, block]), (len(part), rows.shape[1]))))

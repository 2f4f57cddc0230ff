"""Initial rows. They depend on (seed, row) alone, so any part of a table can be drawn by itself, on any device."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from recframe_kernels.sharding.placement import Block, overlap, within

_BLOCK_ROWS = 4096  # rows that share one random stream; changing it changes every seeded result


class Init(Protocol):
    @property
    def variance(self) -> float: ...

    def quantile(self, shares: torch.Tensor) -> torch.Tensor: ...

    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray: ...


@dataclass(frozen=True)
class Normal:
    std: float

    @property
    def variance(self) -> float:
        return self.std**2

    def quantile(self, shares: torch.Tensor) -> torch.Tensor:
        return (2 * shares - 1).erfinv() * (self.std * math.sqrt(2))

    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return generator.standard_normal(shape, dtype=np.float32) * np.float32(self.std)


@dataclass(frozen=True)
class Uniform:
    """Uniform between -bound and bound."""

    bound: float

    @property
    def variance(self) -> float:
        return self.bound**2 / 3

    def quantile(self, shares: torch.Tensor) -> torch.Tensor:
        return (2 * shares - 1) * self.bound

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

    @property
    def variance(self) -> float:
        return self.init.variance

    def quantile(self, shares: torch.Tensor) -> torch.Tensor:
        return self.init.quantile(shares)

    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return self.init.draw(generator, shape)


def rows_of_keys(keys: np.ndarray, dim: int, init: Init, seed: int) -> torch.Tensor:
    """First rows for any 64-bit keys, from a hash of (seed, key, column)."""
    bits = _mix(
        _mix(keys.view(np.uint64) ^ _mix(np.array([seed], np.uint64)))[:, None] + np.arange(dim, dtype=np.uint64)
    )
    rows = init.quantile(torch.from_numpy((bits >> np.uint64(41)).astype(np.float32)).add_(0.5).mul_(2.0**-23))
    if isinstance(init, ZeroRows):
        rows[torch.from_numpy(np.isin(keys, init.rows))] = 0
    return rows


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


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

"""Yin et al., TT-Rec: Tensor Train Compression for Deep Learning Recommendation Models. MLSys 2021."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Unpack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recframe_kernels.ops.tensor_train import Shape, Train, train_rows
from recframe_kernels.tables.base import ComputedTable, Options, Table
from recframe_kernels.tables.dense import DenseTable
from recframe_kernels.tables.dynamic import Dynamic
from recframe_kernels.tables.init import Normal

_READS_TO_BE_HOT = 8
_LEAST_TRAINED_SIZE = 0.03  # of a row's values; rows that start smaller soon grow to about this


@dataclass(frozen=True)
class TensorTrain:
    """A row is a product of small matrices, one for each digit of its id."""

    ranks: int | Sequence[int] = 16  # for all links between the cores, or for each
    cores: int | None = None  # 2 to 4; by default 3, or one more than there are ranks
    cache: int = 0  # the most read ids also get a row of their own, which is added to the train's

    def __post_init__(self) -> None:
        ranks = self._ranks()
        if not 1 <= len(ranks) <= 3 or min(ranks) < 1 or self.cores not in (None, len(ranks) + 1) or self.cache < 0:
            raise ValueError(f"A tensor train has 2 to 4 cores, with a positive rank between each two; got {self}.")

    def build(self, name: str, rows: int, dim: int, **options: Unpack[Options]) -> Table:
        shape = self.shape(rows, dim)
        if sum(map(math.prod, zip(shape.rows, shape.widths, strict=True))) + self.cache * dim > rows * dim / 2:
            return DenseTable(name, rows, dim, **options)
        return TensorTrainTable(name, rows, dim, shape, self.cache, **options)

    def shape(self, rows: int, dim: int) -> Shape:
        """Factors that are as even as they can be, and ranks no higher than those can use."""
        count, row_factors = len(self._ranks()) + 1, []
        for left in range(count, 0, -1):
            row_factors.append(math.ceil(rows ** (1 / left) - 1e-9))
            rows = -(-rows // row_factors[-1])
        column_factors = [1] * count
        for prime in reversed(_prime_factors(dim)):
            column_factors[column_factors.index(min(column_factors))] *= prime
        column_factors.sort()
        modes, ranks = [p * q for p, q in zip(row_factors, column_factors, strict=True)], [1]
        for k, rank in enumerate(self._ranks()):
            ranks.append(min(rank, ranks[-1] * modes[k], math.prod(modes[k + 1 :])))
        return Shape(tuple(row_factors), tuple(column_factors), (*ranks, 1))

    def _ranks(self) -> list[int]:
        return [self.ranks] * ((self.cores or 3) - 1) if isinstance(self.ranks, int) else list(self.ranks)


class TensorTrainTable(ComputedTable):
    """It also loads a dense table's `weight`, which it approximates."""

    kind = "tensor_train"
    gain: Tensor

    def __init__(self, name: str, rows: int, dim: int, shape: Shape, cache: int, **options: Unpack[Options]) -> None:
        super().__init__(name, rows, dim, **options)
        self.shape, sizes = shape, list(enumerate(zip(shape.rows, shape.widths, strict=True)))
        # The gain makes the cores' values as large as the rows'. Without it they would be several times larger, and
        # would learn that much more slowly than a dense table does at the same rate.
        usual = max(_LEAST_TRAINED_SIZE, math.sqrt(self.init.variance))
        gain = usual ** (1 - len(sizes)) / math.sqrt(math.prod(shape.ranks))
        self.register_buffer("gain", torch.tensor(gain, device=options.get("device", "cpu")))
        # The variance of a product of small cores is far from its expectation, so it is measured on the very draws.
        drawn = [DenseTable(name, *size, init=Normal(1), seed=self.seed + k).weight.detach() for k, size in sizes]
        init = Normal((self.init.variance / gain**2 / _mean_square(drawn, shape)) ** (0.5 / len(sizes)))
        self._cores = [DenseTable(f"{name}:core{k}", *size, **self._part(options, k, init)) for k, size in sizes]
        self.cores, self.cache = nn.ModuleList(self._cores), None
        if cache:
            hottest = Dynamic(capacity=cache, eviction="lfu", admit_after=_READS_TO_BE_HOT)
            self.cache = hottest.build(f"{name}:cache", rows, dim, **self._part(options, 4, Normal(0)))
            self.cache.is_optional = True

    @classmethod
    def compute_all(cls, tables: Sequence[Any], ids: Sequence[Tensor]) -> Sequence[Tensor]:
        pairs = list(zip(tables, ids, strict=True))
        results = train_rows([Train(table.shape, table._scaled_cores(), own) for table, own in pairs])
        return [rows if t.cache is None else rows + t.cache(own) for (t, own), rows in zip(pairs, results, strict=True)]

    def settings(self) -> str:
        rows, columns, ranks = ("×".join(map(str, part)) for part in (*self.shape[:2], self.shape.ranks[1:-1]))
        return f"rows {rows}, columns {columns}, ranks {ranks}" + (", with a cache" if self.cache else "")

    def _scaled_cores(self) -> list[Tensor]:
        first, *others = (core.rows() for core in self._cores)
        return [first * self.gain.float(), *others]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (weight := state_dict.pop(prefix + "weight", None)) is not None:
            self.check_shape(weight, "weight")
            cores = decompose(weight[:].detach().float() / self.gain.item(), self.shape)
            state_dict |= self.state_dict(prefix=prefix) | {f"{prefix}cores.{k}.weight": c for k, c in enumerate(cores)}
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def decompose(weight: Tensor, shape: Shape) -> list[Tensor]:
    """The cores of Oseledets's TT-SVD, rescaled to equal norms so that they train alike."""
    count, cores = len(shape.rows), []
    rest = F.pad(weight, (0, 0, 0, math.prod(shape.rows) - len(weight))).view(*shape.rows, *shape.columns)
    rest = rest.permute(*chain.from_iterable((k, count + k) for k in range(count)))
    for k in range(count - 1):
        rest = rest.reshape(shape.ranks[k] * shape.rows[k] * shape.columns[k], -1)
        basis = torch.linalg.svd(rest, full_matrices=False).U[:, : shape.ranks[k + 1]]
        cores.append(basis.reshape(shape.ranks[k], shape.rows[k], -1).transpose(0, 1).flatten(1))
        rest = basis.T @ rest
    cores.append(rest.view(shape.ranks[-2], shape.rows[-1], -1).permute(1, 2, 0).flatten(1))
    norms = torch.stack([core.norm() for core in cores])
    return cores if not norms.all() else [c * (norms.log().mean().exp() / n) for c, n in zip(cores, norms, strict=True)]


def _mean_square(cores: Sequence[Tensor], shape: Shape) -> float:
    """Of all entries of a train, without forming them."""
    gram = torch.ones(1, 1, dtype=torch.float64)
    for k, core in enumerate(cores[:-1]):
        slices = core.double().view(shape.rows[k], shape.ranks[k], shape.columns[k], -1)
        gram = torch.einsum("prqs,prqt->st", torch.einsum("ur,puqs->prqs", gram, slices), slices)
    last = cores[-1].double().view(-1, shape.ranks[-2])
    return ((last @ gram) * last).sum().item() / math.prod(shape.rows + shape.columns)


def _prime_factors(number: int) -> list[int]:
    smallest = next((p for p in range(2, number + 1) if number % p == 0), None)
    return [smallest, *_prime_factors(number // smallest)] if smallest else []

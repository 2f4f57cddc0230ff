"""Where tables go, chosen from what they hold and what they would send."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from recframe_kernels.memory import size_in_words
from recframe_kernels.optim.optimizer import LEARNERS
from recframe_kernels.optim.state import state_bytes_per_row
from recframe_kernels.sharding.placement import SCHEMES, Placement

Sharding = str | Mapping[str, str]  # one choice for all, or choices by table name with an optional "default"

_ID_BYTES = 8
_LARGEST_REPLICA = 64 << 20
_ROUND_TRIP = 1 << 20  # bytes that take about as long as the latency of a fetch, which a replica saves


class PlanError(ValueError):
    """The tables do not fit, or the sharding names something unknown."""


@dataclass(frozen=True)
class TableSpec:
    name: str
    rows: int
    dim: int
    ids_per_sample: float = 1.0  # over all the bags that read the table
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True)
class Plan:
    """Placements, with estimates in bytes, [tables, ranks]. `str` gives a report."""

    tables: Sequence[TableSpec]
    placements: Sequence[Placement]
    memory: np.ndarray  # of the rows and their optimizer state
    traffic: np.ndarray  # received in a step, if ids are uniform; skewed ids repeat more often, and cost less

    def __str__(self) -> str:
        lines: list[tuple[str, ...]] = [("table", "rows", "dim", "sharding", "largest shard", "most received a step")]
        for table, placement, memory, traffic in zip(*vars(self).values(), strict=True):
            where = placement.scheme + (f" on rank {placement.first}" if placement.scheme == "table_wise" else "")
            lines.append(
                (table.name, f"{table.rows:,}", str(table.dim), where, *map(size_in_words, (max(memory), max(traffic))))
            )
        per_rank = enumerate(zip(self.memory.sum(0), self.traffic.sum(0), strict=True))
        ranks = [(str(rank), size_in_words(memory), size_in_words(traffic)) for rank, (memory, traffic) in per_rank]
        return f"{_aligned(lines)}\n\n{_aligned([('rank', 'table memory', 'received a step'), *ranks])}"


def plan_sharding(
    tables: Sequence[TableSpec],
    world_size: int,
    sharding: Sharding = "auto",
    *,
    learner: str = "adam",
    batch_size: int = 2048,
    memory: float = math.inf,
    exchange_dtype: torch.dtype = torch.float32,
) -> Plan:
    """A plan for any `world_size`, present or not. `batch_size` is global, and `memory` is a rank's bytes for tables.

    `auto` replicates a table that is small and costs little more traffic that way. It gives a table to one rank if that
    is under half of a rank's fair share of memory and of traffic. It splits the rest by row; and all, if it must.
    """
    costs = _Costs(world_size, learner, batch_size, exchange_dtype.itemsize)
    asked = _schemes(tables, sharding)
    spread = ["row_wise" if table.rows >= world_size else "column_wise" for table in tables]
    even, replicas, owned = (costs.plan(tables, s) for s in (spread, *([s] * len(tables) for s in SCHEMES[:2])))
    is_small = replicas.memory.max(1) <= min(_LARGEST_REPLICA, memory / 100)
    is_quiet = replicas.traffic.max(1) - even.traffic.max(1) <= _ROUND_TRIP
    is_light = (owned.memory.max(1) <= even.memory.sum(0).mean() / 2) & (
        owned.traffic.max(1) <= even.traffic.sum(0).mean() / 2
    )
    preferred = np.where(is_small & is_quiet, "replicated", np.where(is_light, "table_wise", spread)).tolist()
    for automatic in (preferred, spread):
        plan = costs.plan(
            tables, [own if given == "auto" else given for given, own in zip(asked, automatic, strict=True)]
        )
        if plan.memory.sum(0).max() <= memory:
            return plan
    raise PlanError(_shortfall(plan, memory))


@dataclass(frozen=True)
class _Costs:
    world_size: int
    learner: str
    batch_size: int
    cell_bytes: int  # in a message

    def plan(self, tables: Sequence[TableSpec], schemes: Sequence[str]) -> Plan:
        """Tables that leave a choice start at the rank with the least load so far, the heaviest first."""
        placements = [Placement(s, t.rows, t.dim, self.world_size) for t, s in zip(tables, schemes, strict=True)]
        costs = np.array([self._of(*pair) for pair in zip(tables, placements, strict=True)])  # [tables, 2, ranks]
        loads = (costs / costs.sum((0, 2), keepdims=True).clip(min=1)).sum(1)
        is_movable = np.isin(schemes, ["table_wise", "column_wise"])
        load = loads[~is_movable].sum(0)
        for i in (i for i in np.argsort(-loads.max(1), kind="stable") if is_movable[i]):
            first = int(load.argmin())
            placements[i], costs[i] = replace(placements[i], first=first), np.roll(costs[i], first, 1)
            load += np.roll(loads[i], first)
        return Plan(tables, placements, costs[:, 0], costs[:, 1])

    def _of(self, table: TableSpec, placement: Placement) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = np.array([list(map(len, placement.block(rank))) for rank in range(self.world_size)], float).T
        memory = rows * (columns * table.dtype.itemsize + state_bytes_per_row(LEARNERS[self.learner][0], columns))
        ids = self.batch_size / self.world_size * table.ids_per_sample
        asked = -rows * math.expm1(-ids / table.rows)  # the distinct rows that one rank reads of each block
        row_bytes = columns * self.cell_bytes
        traffic = (self.world_size - 1) * asked * (_ID_BYTES + row_bytes)  # the others' gradients
        if not placement.is_replicated:  # their requests, and the answers to this rank's
            traffic += (self.world_size - 1) * asked * _ID_BYTES + asked @ row_bytes - asked * row_bytes
        return memory, traffic


def _schemes(tables: Sequence[TableSpec], sharding: Sharding) -> list[str]:
    choices = {"default": sharding} if isinstance(sharding, str) else {"default": "auto", **sharding}
    for name, scheme in choices.items():
        if scheme not in ("auto", *SCHEMES):
            raise PlanError(f"Unknown sharding {scheme!r}; choose from auto, {', '.join(SCHEMES)}.")
        if name != "default" and not any(_is_of(table.name, name) for table in tables):
            raise PlanError(f"The sharding names {name!r}, but the tables are {', '.join(t.name for t in tables)}.")
    named = ([name for name in choices if _is_of(table.name, name)] for table in tables)
    return [choices[max(names, key=len, default="default")] for names in named]


def _is_of(table: str, name: str) -> bool:
    """A name also stands for the tables inside that one, such as a tensor train's cores."""
    return table == name or table.startswith(name + ":")


def _shortfall(plan: Plan, memory: float) -> str:
    rank = int(plan.memory.sum(0).argmax())
    held = plan.memory[:, rank]
    names = [f"{t.name} ({p.scheme}, " for t, p in zip(plan.tables, plan.placements, strict=True)]
    largest = ", ".join(f"{names[i]}{size_in_words(held[i])})" for i in np.argsort(-held)[:3])
    needed, missing, present = map(size_in_words, (held.sum(), held.sum() - memory, memory))
    return (
        f"The tables do not fit: with their optimizer state, rank {rank} needs {needed}, which is {missing} more than "
        f"its {present}. The largest there are {largest}. "
        "Use more ranks, 16-bit rows, or a learner with less state, such as rowwise_adagrad."
    )


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

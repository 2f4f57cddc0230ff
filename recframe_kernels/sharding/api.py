"""Putting a plan into effect."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from recframe_kernels.sharding.gradients import GradientExchange
from recframe_kernels.sharding.planner import Plan, Sharding, TableSpec, plan_sharding
from recframe_kernels.sharding.reads import Fetcher
from recframe_kernels.tables.base import outer_tables
from recframe_kernels.tables.dense import DTYPES, tables_in

Module = TypeVar("Module", bound=nn.Module)


def shard(
    tables: Module,
    sharding: Sharding | Plan = "auto",
    *,
    exchange_dtype: torch.dtype = torch.float32,
    average_gradients: bool = True,
) -> Module:
    """Spread every table in a module over the default process group, in place. Make the optimizer afterwards.

    All ranks start from rank 0's rows; a deferred table is drawn block by block, and never built whole. From here on,
    every rank must make the same number of reads and steps, with an empty batch if need be. As under DDP, a step takes
    the mean of the ranks' gradients, or without `average_gradients` their sum.
    """
    found = tables_in(tables)
    if not dist.is_initialized():
        raise RuntimeError("shard needs a process group: call torch.distributed.init_process_group first.")
    if not found and any(outer_tables(tables)):  # quantized tables stay whole on every rank
        return tables
    if not found or any(table.placement or table.storage.clock for table in found):
        raise ValueError("shard needs tables that are not yet sharded, and have no optimizer yet.")
    for table in (table for table in found if table.role == "cache"):
        raise ValueError(f"Table {table.name!r} keeps its rows on the host behind a cache, and cannot be sharded.")
    if exchange_dtype not in DTYPES:
        raise TypeError(f"Rows travel as float32, bfloat16 or float16, not {exchange_dtype}.")
    plan = sharding if isinstance(sharding, Plan) else plan_sharding(specs_of(tables), dist.get_world_size(), sharding)
    shapes = [(table.num_embeddings, table.embedding_dim, dist.get_world_size()) for table in found]
    if shapes != [(placement.rows, placement.dim, placement.world_size) for placement in plan.placements]:
        raise ValueError("The plan was made for other tables, or for another number of ranks.")

    for table, placement in zip(found, plan.placements, strict=True):
        device = table.storage.weight.device
        of_first = torch.tensor([table.seed, table.is_deferred, len(table.block.rows)], device=device)
        dist.broadcast(of_first, 0)
        table.seed, is_deferred, rows = of_first.tolist()
        table.hold(
            placement,
            dist.get_rank(),
            None if is_deferred else _FirstRanks((rows, table.embedding_dim), table.storage.weight.data),
        )
    away = [table for table in found if table.placement and not table.placement.is_replicated]
    fetcher = Fetcher(away, exchange_dtype) if away else None
    exchange = GradientExchange(found, exchange_dtype, average_gradients)
    for table in found:
        table.fetcher, table.exchange = fetcher if table in away else None, exchange
    return tables


def specs_of(tables: nn.Module) -> list[TableSpec]:
    """What `plan_sharding` needs to know of a module's tables, taking each to read one id a sample."""
    return [TableSpec(t.name, t.num_embeddings, t.embedding_dim, 1, t.storage.weight.dtype) for t in tables_in(tables)]


@contextmanager
def uneven_reads(tables: nn.Module) -> Iterator[None]:
    """Inside, ranks may read as often as they like, or never. At its end each serves the others until all are done."""
    fetchers = {table.fetcher for table in tables_in(tables) if table.fetcher}
    if len(fetchers) > 1:
        raise ValueError("uneven_reads needs tables that one call of shard has spread out.")
    yield
    for fetcher in fetchers:
        fetcher.serve()


@dataclass
class _FirstRanks:
    """Rank 0's rows of a table, as every rank asks for them."""

    shape: tuple[int, int]
    own: Tensor

    def __getitem__(self, rows: slice) -> Tensor:
        values = self.own[rows] if dist.get_rank() == 0 else self.own.new_empty(rows.stop - rows.start, self.shape[1])
        dist.broadcast(values, 0)
        return values

"""A rank's peak memory while a row-wise table is built, trained under Adam, saved and loaded, on 1 to 4 ranks."""

import tempfile
from pathlib import Path

import torch

from benchmarks.measure import Bench
from recframe.config.config import local_launch
from recframe.distributed.launch import Ranks
from recframe.distributed.ranks import on_any_rank, own_share, rank
from recframe.trainer.tensor_files import open_state, save_state, send_shards
from recframe_kernels import DenseTable, TableOptimizer, shard

ROWS, DIM = 4_000_000, 64


def peak_mib(folder: Path, rows: int) -> float:
    bench = Bench(folder, "cpu", 1)
    _exercise(folder, 100)  # loads the kernels
    bench.set_imports_aside()
    _exercise(folder, rows)
    return bench.result(0, "").memory_mb


def _exercise(folder: Path, rows: int) -> None:
    table = shard(DenseTable("table", rows, DIM, deferred=True), "row_wise")
    optimizer = TableOptimizer(table, "adam")
    for ids in torch.arange(0, rows, 8).split(20_000):  # every page of the optimizer's state
        table(ids[own_share(len(ids))]).sum().backward()
        optimizer.step()
    state = {"table": table.state_dict(), "optimizer": optimizer.state_dict()}
    save_state(folder, "state", state) if rank() == 0 else send_shards(state)
    on_any_rank(False)
    saved = open_state(folder, "state", shared=True)
    table.load_state_dict(saved["table"])
    optimizer.load_state_dict(saved["optimizer"])
    on_any_rank(False)


def measure(count: int, rows: int = ROWS) -> float:
    with tempfile.TemporaryDirectory() as folder, Ranks(local_launch(count)) as ranks:
        return max(ranks.run(peak_mib, Path(folder), rows))


if __name__ == "__main__":
    held = ROWS * (3 * DIM + 1) * 4 / 2**20
    for count in (1, 2, 3, 4):
        print(f"{count} ranks: {measure(count):,.0f} MiB at the peak, of which {held / count:,.0f} are the table's")

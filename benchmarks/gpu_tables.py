"""Times the table step and the unpooled step on a GPU, beside PyTorch, FBGEMM and the floor that memory traffic sets.

A step is a lookup, its backward and the update. Ratios are the peer's time over ours, and ours over the floor.
"Replayed" is our step as a CUDA graph, which leaves Python's time out. All sides start from the same rows and see the
same batches, so the root mean square of their last outputs should agree, but for Adam: ours also moves untouched rows.
"""

import argparse
import gc
import itertools
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.generate import skewed_ids
from recframe_kernels import DenseTable, TableOptimizer, check_faults, use_backend
from recframe_kernels.ops.layout import Bags, Feature
from recframe_kernels.tables.collections import pool
from recframe_kernels.tables.reads import read

RATE, EPS, START = 0.01, 1e-8, 0.01
POWER_LAW = 1.05
HOW = ("ours", "ours replayed")
UNPOOLED_TARGET_MS = {"sgd": 0.75, "adam": 1.05}  # on an H100

Step = Callable[[Tensor], Tensor]  # ids -> what was looked up


@dataclass
class Work:
    learner: str
    rows: int
    dim: int
    batches: Tensor  # ids: [batches, tables, bags, ids a bag] if pooled, or else [batches, tables, ids]

    def __post_init__(self) -> None:
        self.device, self.pooled = self.batches.device, self.batches.dim() == 4
        self.count, self.bags = self.batches.shape[1:3]
        ids = self.batches[0].numel()
        self.offsets = torch.arange(0, ids + 1, self.batches.shape[-1], device=self.device)
        shape = (self.bags, self.count * self.dim) if self.pooled else (ids, self.dim)
        self.gradient = torch.randn(shape, device=self.device)

    def distinct(self) -> float:
        return sum(len(ids.unique()) for batch in self.batches for ids in batch) / len(self.batches)

    def least_bytes(self) -> float:
        """Each distinct row read by the lookup, and with its state read and written by the update; the output written;
        its gradient read; and the ids read twice."""
        state = {"sgd": 0, "rowwise_adagrad": 1, "adam": 2 * self.dim}[self.learner]
        floats = self.distinct() * (3 * self.dim + 2 * state) + 2 * self.gradient.numel()
        return 4 * floats + 16 * self.batches[0].numel()


def ours(work: Work, replay: bool = False) -> Step:
    tables = [DenseTable(f"t{i}", work.rows, work.dim, init=Constant(), device=work.device) for i in range(work.count)]
    optimizer, storages = TableOptimizer(tables, work.learner, lr=RATE), [table.storage for table in tables]
    runs = [Feature(i * work.bags, work.bags, i * work.bags * work.dim, work.dim) for i in range(work.count)]

    def on_device(ids: Tensor) -> Tensor:
        optimizer.zero_grad()
        if work.pooled:
            out = pool(tables, Bags(ids.flatten(), work.offsets), work.bags)
        else:
            out = read(tables, runs, Bags(ids.flatten()), work.gradient.shape)
        out.backward(work.gradient)
        optimizer.apply_step()
        return out.detach()

    run = replayed(on_device) if replay else on_device

    def step(ids: Tensor) -> Tensor:
        optimizer.prepare_step(storages)
        out = run(ids)
        optimizer.finish_step(storages)
        return out

    return step


class Constant:
    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return np.full(shape, START, np.float32)


def replayed(step: Step) -> Step:
    """Two eager calls, and from then on a CUDA graph."""
    calls, graph = itertools.count(), torch.cuda.CUDAGraph()
    buffers: dict[str, Tensor] = {}

    def replay(ids: Tensor) -> Tensor:
        if next(calls) < 2:
            return step(ids)
        if not buffers:
            buffers["ids"] = ids.clone()
            with torch.cuda.graph(graph):
                buffers["out"] = step(buffers["ids"])
        buffers["ids"].copy_(ids)
        graph.replay()
        return buffers["out"]

    return replay


def pytorch(work: Work, compiled: bool = False) -> Step:
    """One merged sparse EmbeddingBag, and row-wise Adagrad in tensor operations, which is the part that compiles."""
    weight = torch.full((work.count * work.rows, work.dim), START, device=work.device)
    tables = torch.nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=True)
    squares = torch.zeros(len(weight), device=work.device)
    firsts = work.rows * torch.arange(work.count, device=work.device)[:, None, None]
    gradient = work.gradient.view(work.bags, work.count, work.dim).transpose(0, 1).flatten(0, 1)

    def adagrad(weight: Tensor, squares: Tensor, touched: Tensor, sums: Tensor) -> None:
        squares[touched] = after = squares[touched] + sums.square().mean(1)
        weight.index_add_(0, touched, sums * (-RATE / (after.sqrt() + EPS))[:, None])

    apply = torch.compile(adagrad, dynamic=True) if compiled else adagrad

    def step(ids: Tensor) -> Tensor:
        out = tables((ids + firsts).flatten(0, 1))
        sparse = torch.autograd.grad(out, tables.weight, gradient)[0].coalesce()
        apply(weight, squares, sparse.indices()[0].detach(), sparse.values().detach())
        return out.detach()

    return step


def fbgemm(work: Work) -> Step:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    on_card = work.device.type == "cuda"
    location = ops.EmbeddingLocation.DEVICE if on_card else ops.EmbeddingLocation.HOST
    kinds = ops.OptimType
    optimizers = {"sgd": kinds.EXACT_SGD, "rowwise_adagrad": kinds.EXACT_ROWWISE_ADAGRAD, "adam": kinds.ADAM}
    tables = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(work.rows, work.dim, location, ops.ComputeDevice[work.device.type.upper()])] * work.count,
        optimizer=optimizers[work.learner],
        learning_rate=RATE,
        eps=EPS,
        pooling_mode=ops.PoolingMode.SUM if work.pooled else ops.PoolingMode.NONE,
        bounds_check_mode=ops.BoundsCheckMode.NONE,
    )
    for weight in tables.split_embedding_weights():
        weight.fill_(START)
    offsets = work.offsets if work.pooled else torch.arange(len(work.gradient) + 1, device=work.device)

    def step(ids: Tensor) -> Tensor:
        out = tables(ids.flatten(), offsets)
        out.backward(work.gradient)
        return out.detach()

    return step


def measure(step: Step, batches: Tensor, repeats: int) -> tuple[float, float]:
    """A step's median time in ms, over passes through the batches after the first, and its last output's size."""
    times = []
    for _ in range(1 + repeats):
        torch.get_device_module(batches.device).synchronize()
        start = time.perf_counter()
        for batch in batches:
            out = step(batch)
        torch.get_device_module(batches.device).synchronize()
        times.append(1e3 * (time.perf_counter() - start) / len(batches))
    return statistics.median(times[1:]), out.square().mean().sqrt().item()


def compare(title: str, work: Work, bytes_per_ms: float, repeats: int) -> None:
    on_card, floor = work.device.type == "cuda", work.least_bytes() / bytes_per_ms
    print(f"\n{title}\n  {work.batches[0].numel():,} ids, {work.distinct():,.0f} distinct; floor {floor:.3f} ms")
    sides: dict[str, Callable[[Work], Step]] = {"recframe": ours}
    if on_card:
        sides["recframe, replayed"] = partial(ours, replay=True)
    if work.pooled:
        sides |= {"PyTorch": pytorch, "PyTorch, compiled": partial(pytorch, compiled=True)}
    if on_card or work.learner != "adam":  # FBGEMM has no Adam on the CPU
        sides["FBGEMM"] = fbgemm
    our_times = []
    for name, side in sides.items():
        gc.collect()  # the last side's tables, which fill much of the card
        torch.cuda.empty_cache()
        try:
            ms, size = measure(side(work), work.batches, repeats)
        except (ImportError, OSError, torch.OutOfMemoryError) as error:  # FBGEMM for another torch gives OSError
            print(f"  {name:<20}not run: {str(error)[:90]}")
            continue
        if name.startswith("recframe"):
            our_times.append(ms)
            ratios = f"{ms / floor:.2f}× the floor"
        else:
            ratios = ", ".join(f"{ms / ours_ms:.2f}× {how}" for ours_ms, how in zip(our_times, HOW, strict=False))
        print(f"  {name:<20}{ms:9.3f} ms   output {size:<9.4g} {ratios}", flush=True)
    check_faults()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_tables", description=__doc__)
    parser.add_argument("--batch", type=int, default=16384, help="bags a table in the table step")
    parser.add_argument("--tiny", action="store_true", help="only check the script, in Triton's interpreter on the CPU")
    args = parser.parse_args()
    if args.tiny:
        os.environ["TRITON_INTERPRET"] = "1"
    elif not torch.cuda.is_available():
        parser.error("torch finds no card; --tiny checks the script without one.")
    device, rng = torch.device("cpu" if args.tiny else "cuda"), np.random.default_rng(0)
    batches, repeats, copied = (2, 1, 2**20) if args.tiny else (10, 5, 2**28)
    torch.manual_seed(0)

    source = torch.ones(2, copied, device=device)
    bytes_per_ms = 8 * copied / measure(torch.empty_like(source[0]).copy_, source, 4 * repeats)[0]
    del source
    print(f"{'The CPU' if args.tiny else torch.cuda.get_device_name()} copies at {bytes_per_ms / 1e6:,.0f} GB/s")

    count, rows, bags = (2, 50, 4) if args.tiny else (26, 1_000_000, args.batch)
    for dim, per_bag, spread in itertools.product((16, 128), (1, 20), ("skewed", "uniform")):
        shape = batches, count, bags, per_bag
        ids = skewed_ids(rng, rows, shape) if spread == "skewed" else rng.integers(rows, size=shape)
        target = "3× PyTorch" + (", within 1.5× of the floor" if dim == 128 else "")
        title = f"Table step, dimension {dim}, bags of {per_bag}, {spread} (target: {target})"
        compare(title, Work("rowwise_adagrad", rows, dim, torch.from_numpy(ids).to(device)), bytes_per_ms, repeats)

    count, rows, per_table = (2, 50, 20) if args.tiny else (10, 1_680_000, 104_857)
    ranks = (1 + rng.random((batches, count, per_table)) * (rows ** (1 - POWER_LAW) - 1)) ** (1 / (1 - POWER_LAW))
    ids = rng.permutation(rows)[ranks.astype(np.int64) - 1]
    for learner, target_ms in UNPOOLED_TARGET_MS.items():
        title = f"Unpooled step, {learner} (target on an H100: {target_ms} ms)"
        compare(title, Work(learner, rows, 128, torch.from_numpy(ids).to(device)), bytes_per_ms, repeats)


if __name__ == "__main__":
    with use_backend("cuda"):
        main()

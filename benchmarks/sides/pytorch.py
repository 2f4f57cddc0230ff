"""Plain PyTorch: all tables merged into one sparse EmbeddingBag, and row-wise Adagrad in tensor operations."""

import torch

from benchmarks import generate, quality
from benchmarks.measure import Bench, Measurement
from benchmarks.workloads import Tables


def table_step(work: Tables, bench: Bench) -> Measurement:
    bench.set_imports_aside()
    row, ids, gradient = map(torch.from_numpy, generate.table_inputs(work))
    weight = row.repeat(work.count * work.rows, 1)
    tables = torch.nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=True)
    squares = torch.zeros(len(weight))
    ids += work.rows * torch.arange(work.count)[:, None, None]
    batches, gradient = ids.flatten(1, 2), gradient.transpose(0, 1).flatten(0, 1)  # bags, table by table

    def step(batch: torch.Tensor) -> None:
        (sparse,) = torch.autograd.grad(tables(batch), tables.weight, gradient)
        sparse = sparse.coalesce()
        touched, sums = sparse.indices()[0], sparse.values()
        squares.index_add_(0, touched, sums.square().mean(1))
        rates = -work.learning_rate / (squares[touched].sqrt() + work.eps)
        weight.index_add_(0, touched, sums.mul_(rates[:, None]))

    measurement = bench.time_steps(step, batches, work.passes)
    measurement.quality = quality.output_rms(tables(batches[-1]).detach().numpy())
    return measurement

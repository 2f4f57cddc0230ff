"""Run the Triton ops with each launch compiled for a card and not started, and print what came out as JSON.

It is a program of its own because Triton chooses between compiling and interpreting when it is imported.
Usage: python compile_kernels.py 90
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from recframe_kernels import DenseTable, TableOptimizer, masked_topk, use_backend
from recframe_kernels.ops.layout import Bags
from recframe_kernels.tables.collections import pool

# (learner, dim, dtype, read): every rule, dtype and kind of read, and each way in which rows are aligned.
STEPS = [
    ("rowwise_adagrad", 128, torch.float32, "pooled"),
    ("adam", 128, torch.float32, "unpooled"),
    ("adamw", 64, torch.bfloat16, "weighted"),
    ("sgd", 16, torch.float16, "unpooled"),
    ("adagrad", 1, torch.float32, "dense"),
    ("rmsprop", 10, torch.float32, "unpooled"),
    ("sparse_adam", 3, torch.bfloat16, "unpooled"),
    ("partial_rowwise_adam", 1100, torch.float32, "unpooled"),
]


def step(learner, dim, dtype, read):
    table, ids = DenseTable("a", 4, dim, dtype=dtype), torch.zeros(128, dtype=torch.int64)
    optimizer = TableOptimizer(table, learner)
    table.storage.lags = learner in ("adam", "adamw")
    offsets = torch.tensor([0, 128]) if read in ("pooled", "weighted") else None
    bags = Bags(ids, offsets, torch.ones(128) if read == "weighted" else None)
    pool([table], bags, 128 if offsets is None else 1, means=(read == "weighted",)).sum().backward()
    if read == "dense":
        table.rows().sum().backward()
    if read in ("dense", "weighted"):
        optimizer.scale_grads(optimizer.grad_norm())
    optimizer.step()


def summary(kernel, dim):
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    return {
        "name": kernel.name,
        "dim": dim,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "accesses": re.findall(r"(?:ld|st)\.global[\w.]*|bar\.sync", kernel.asm["ptx"]),
        "order": re.findall(r"\b(?:tt|ttg|gpu)\.(load|store|barrier)\b", kernel.asm["ttgir"]),  # PTX moves loops about
    }


def compile_all(architecture):
    target, compiled, launch = GPUTarget("cuda", architecture, 32), {}, triton.JITFunction.run

    def compile_only(self, *args, grid, warmup, **options):
        compiled[launch(self, *args, grid=grid, warmup=True, **options)] = options.get("DIM")

    triton.JITFunction.run = compile_only
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )
    with use_backend("cuda"):
        for case in STEPS:
            step(*case)
        masked_topk(torch.zeros(2, 100), 3)
    return compiled


if __name__ == "__main__":
    print(json.dumps([summary(kernel, dim) for kernel, dim in compile_all(int(sys.argv[1])).items()]))

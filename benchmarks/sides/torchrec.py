"""TorchRec's DLRM, with the tables' update fused into backward."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import binary_cross_entropy_with_logits
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

from benchmarks import generate, quality
from benchmarks.measure import Bench, Measurement, slowest_rank
from benchmarks.workloads import BATCH, CLICK_FLOATS, CLICK_TOKENS, KAGGLE_TABLE_SIZES, RANKS, SEED, Run

CPU = torch.device("cpu")


def dlrm_step(work: Run, bench: Bench) -> Measurement:
    bench.set_imports_aside("torch._dynamo")
    torch.manual_seed(SEED)
    fused = {"lr": work.settings["learning_rate"]}
    model = _dlrm(work, FusedEmbeddingBagCollection(_configs(work), torch.optim.SGD, fused, device=CPU))
    return _time(work, bench, model, model, slice(None))


def sharded_step(work: Run, bench: Bench) -> Measurement:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with torch.multiprocessing.get_context("spawn").Pool(RANKS) as pool:
        return slowest_rank(pool.starmap(_sharded_rank, [(rank, work, bench) for rank in range(RANKS)], chunksize=1))


def _sharded_rank(rank: int, work: Run, bench: Bench) -> Measurement:
    torch.set_num_threads(1)
    bench.set_imports_aside("torch._dynamo")
    dist.init_process_group("gloo", Path("store").resolve().as_uri(), rank=rank, world_size=RANKS)
    torch.manual_seed(SEED)
    model = _dlrm(work, EmbeddingBagCollection(_configs(work), device=torch.device("meta")))
    sharders = [EmbeddingBagCollectionSharder(fused_params={"learning_rate": work.settings["learning_rate"]})]
    table_wise = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    size = BATCH // RANKS
    planner = EmbeddingShardingPlanner(
        Topology(RANKS, "cpu"), size, constraints=dict.fromkeys(CLICK_TOKENS, table_wise)
    )
    sharded = DistributedModelParallel(model, device=CPU, plan=planner.plan(model, sharders), sharders=sharders)
    return _time(work, bench, sharded, model, slice(rank * size, (rank + 1) * size))


def _configs(work: Run) -> list[Any]:
    dim = work.settings["embedding_size"]
    return [
        EmbeddingBagConfig(name=name, num_embeddings=rows, embedding_dim=dim, feature_names=[name])
        for name, rows in zip(CLICK_TOKENS, KAGGLE_TABLE_SIZES, strict=True)
    ]


def _dlrm(work: Run, tables: Any) -> Any:
    sizes = work.settings
    return DLRM(tables, len(CLICK_FLOATS), [*sizes["bottom_mlp"], sizes["embedding_size"]], [*sizes["top_mlp"], 1])


def _time(work: Run, bench: Bench, wrapped: Any, model: Any, own: slice) -> Measurement:
    dense = [*model.dense_arch.parameters(), *model.over_arch.parameters()]
    optimizer, batches, losses = torch.optim.SGD(dense, work.settings["learning_rate"], fused=True), [], []
    for labels, floats, ids in generate.click_batches():
        values = torch.tensor(ids[:, own].ravel())
        tokens = KeyedJaggedTensor(CLICK_TOKENS, values, lengths=torch.ones(len(values), dtype=torch.int32))
        batches.append((torch.tensor(labels[own]), torch.tensor(floats.T[own]).contiguous(), tokens))

    def step(batch: tuple[torch.Tensor, torch.Tensor, KeyedJaggedTensor]) -> None:
        labels, floats, tokens = batch
        optimizer.zero_grad()
        loss = binary_cross_entropy_with_logits(wrapped(floats, tokens).squeeze(1), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    measurement = bench.time_steps(step, batches)
    if dist.is_initialized():
        dist.all_reduce(of_all := torch.tensor(losses) / RANKS)
        losses = of_all.tolist()
    measurement.quality = quality.final_loss(losses)
    return measurement

"""TorchRec's DLRM, with the tables' update fused into backward."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

from benchmarks import generate, quality
from benchmarks.measure import Bench, Measurement
from benchmarks.workloads import CLICK_FLOATS, CLICK_TOKENS, KAGGLE_TABLE_SIZES, SEED, Run


def dlrm_step(work: Run, bench: Bench) -> Measurement:
    bench.set_imports_aside("torch._dynamo")
    torch.manual_seed(SEED)
    dim, rate = work.settings["embedding_size"], work.settings["learning_rate"]
    configs = [
        EmbeddingBagConfig(name=name, num_embeddings=rows, embedding_dim=dim, feature_names=[name])
        for name, rows in zip(CLICK_TOKENS, KAGGLE_TABLE_SIZES, strict=True)
    ]
    tables = FusedEmbeddingBagCollection(configs, torch.optim.SGD, {"lr": rate}, device=torch.device("cpu"))
    model = DLRM(tables, len(CLICK_FLOATS), [*work.settings["bottom_mlp"], dim], [*work.settings["top_mlp"], 1])
    optimizer = torch.optim.SGD([*model.dense_arch.parameters(), *model.over_arch.parameters()], rate, fused=True)
    batches = [
        (
            torch.tensor(labels),
            torch.tensor(floats.T).contiguous(),
            KeyedJaggedTensor(CLICK_TOKENS, torch.tensor(ids.ravel()), lengths=torch.ones(ids.size, dtype=torch.int32)),
        )
        for labels, floats, ids in generate.click_batches()
    ]
    losses = []

    def step(batch: tuple[torch.Tensor, torch.Tensor, KeyedJaggedTensor]) -> None:
        labels, floats, tokens = batch
        optimizer.zero_grad()
        loss = binary_cross_entropy_with_logits(model(floats, tokens).squeeze(1), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    measurement = bench.time_steps(step, batches)
    measurement.quality = quality.final_loss(losses)
    return measurement

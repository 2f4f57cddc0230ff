"""A step that several ranks take together, each on its slice of the batch."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from recframe.config import Config
from recframe.config.enums import ModelType
from recframe.data.interaction import Interaction, WholeBatch
from recframe.distributed.batch import share_batch_statistics, split_batch
from recframe.distributed.ranks import world_size
from recframe.model.base import AbstractRecommender
from recframe.trainer.step import Step


class ParallelStep(Step):
    """Each rank's loss counts by its share of the targets. DDP and the tables then average the gradients."""

    def __init__(self, config: Config, model: AbstractRecommender) -> None:
        super().__init__(config, model)
        share_batch_statistics(model)
        dense, self._ddp = _DensePart(model, self.optimizers.parameters), None
        if any(p.requires_grad for p in dense.parameters()) and config["MODEL_TYPE"] is not ModelType.TRADITIONAL:
            self._ddp = DistributedDataParallel(dense, find_unused_parameters=True)

    def backward(self, batches: Sequence[Interaction]) -> Tensor:
        self.optimizers.zero_grad()
        ranks, losses = world_size(), []
        sizes = [self._targets(batch) / (ranks if isinstance(batch, WholeBatch) else 1) for batch in batches]
        for number, (batch, size) in enumerate(zip(batches, sizes, strict=True), 1):
            with self._ddp.no_sync() if self._ddp and number < len(batches) else nullcontext():
                with split_batch(not isinstance(batch, WholeBatch)):
                    loss = self._loss(self._ddp or self.model.calculate_loss, batch)
                own = loss.detach().float().reshape(())
                totals = torch.stack([own * size if size else torch.zeros_like(own), torch.full_like(own, sum(sizes))])
                dist.all_reduce(totals)
                self._differentiate(loss * (size * ranks / totals[1]))
            losses.append(totals[0] / totals[1])
        if self.optimizers.tables:
            self.optimizers.tables.send_gradients()
        return torch.stack(losses).sum()


class _DensePart(nn.Module):
    """The model as DDP should see it: its loss, with the parameters that are no tables."""

    def __init__(self, model: AbstractRecommender, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self._loss = model.calculate_loss
        # DDP knows a sparse gradient by its module.
        self.sparse = nn.ModuleList(
            m for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.sparse
        )
        self.dense = nn.ParameterList(parameters)

    def forward(self, batch: Interaction) -> Any:
        return self._loss(batch)

"""Dense tables on FBGEMM's table-batched op.

FBGEMM updates rows inside backward, once for each call. So reads run without a gradient here, and a step makes one more
call with all that the step has read: several reads, accumulation and clipping then mean what they do in PyTorch. A mean
goes in as weights, since FBGEMM's CPU update of a weighted mean leaves out the division.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recframe_kernels.ops import clock as c
from recframe_kernels.ops.layout import Bags, Contribution, Feature, Gradient, Storage, bad_id
from recframe_kernels.ops.lookup.reference import feature_view, members

OPTIMIZERS = {"sgd": "EXACT_SGD", "adagrad": "EXACT_ADAGRAD", "rowwise_adagrad": "EXACT_ROWWISE_ADAGRAD"}


def import_fbgemm(device: torch.device) -> Any:
    try:
        return import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    except (ImportError, OSError) as error:
        package = "fbgemm-gpu" if device.type == "cuda" else "fbgemm-gpu-cpu"
        release = int(torch.__version__.split(".")[1]) - 5  # FBGEMM 1.8 goes with torch 2.13
        raise ImportError(
            f"FBGEMM does not load ({error}). Each release works with one release of torch, and its two builds "
            f'overwrite each other: pip uninstall fbgemm-gpu fbgemm-gpu-cpu; pip install "{package}==1.{release}.*"'
        ) from error


def check_settings(learner: str, weight_decay: float, dtypes: Sequence[torch.dtype]) -> None:
    if learner not in OPTIMIZERS:
        raise ValueError(f"FBGEMM has no {learner} that follows torch.optim; its learners are {', '.join(OPTIMIZERS)}.")
    if weight_decay:
        raise ValueError("FBGEMM would leave weight_decay out without a word.")
    if set(dtypes) - {torch.float32}:
        raise ValueError("FBGEMM loses small updates of 16-bit rows on the CPU, so its tables must be float32.")


def make_module(shapes: Sequence[Sequence[int]], device: torch.device, learner: str, **settings: Any) -> Any:
    """FBGEMM's own module, with sum pooling unless `settings` say otherwise, and rows of zeros."""
    ops = import_fbgemm(device)
    where = (ops.EmbeddingLocation.DEVICE, ops.ComputeDevice.CUDA)
    where = where if device.type == "cuda" else (ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)
    optimizer, specs = getattr(ops.OptimType, OPTIMIZERS[learner]), [(*shape, *where) for shape in shapes]
    return ops.SplitTableBatchedEmbeddingBagsCodegen(specs, optimizer=optimizer, device=device, **settings)


class FbgemmTables:
    """Moves the rows and state of some tables into one FBGEMM module. Their tensors become views of it."""

    def __init__(self, tables: Sequence[Storage], learner: str, eps: float) -> None:
        self._tables, self._device = list(tables), tables[0].weight.device
        self._module = make_module([table.weight.shape for table in tables], self._device, learner, eps=eps)
        states = self._module.split_optimizer_states() or [()] * len(tables)
        for table, weight, state in zip(tables, self._module.split_embedding_weights(), states, strict=True):
            table.weight.data, table.engine = weight.copy_(table.weight.detach()), self
            if table.square is not None:
                table.square = state[0].copy_(table.square)

    @torch.no_grad()
    def lookup(self, tables: Sequence[Storage], features: Sequence[Feature], bags: Bags, out: Tensor) -> None:
        waiting = list(zip(tables, features, strict=True))
        while waiting:  # a call reads each table once
            now = dict(waiting)
            waiting = [(table, feature) for table, feature in waiting if now[table] is not feature]
            pooled = self._call({table: [(bags, feature)] for table, feature in now.items()})
            for table, rows in zip(self._tables, pooled.split(self._dims(), 1), strict=True):
                if table in now:
                    feature_view(out, now[table], rows.shape[1]).copy_(rows[: now[table].bags])

    def update(self, rule: int, gradients: Sequence[Gradient], scale: Tensor | None) -> None:
        parts = {gradient.table: _as_contributions(gradient) for gradient in gradients}
        clock = gradients[0].table.clock
        assert clock
        self._module.set_learning_rate(clock.host.item(c.LR))
        with torch.enable_grad():
            pooled = self._call({table: [part[:2] for part in of_table] for table, of_table in parts.items()})
        upstream = torch.zeros_like(pooled)
        for table, columns in zip(self._tables, upstream.split(self._dims(), 1), strict=True):
            if table in parts:
                rows = torch.cat(
                    [feature_view(values, feature, columns.shape[1]) for _, feature, values in parts[table]]
                )
                columns[: len(rows)] = rows if scale is None else rows * scale
        pooled.backward(upstream)

    def _dims(self) -> list[int]:
        return [table.weight.shape[1] for table in self._tables]

    def _call(self, reads: dict[Storage, list[tuple[Bags, Feature]]]) -> Tensor:
        """[bags, sum of dims]. Each table's reads follow each other, and empty bags fill up to the longest."""
        size = max(sum(feature.bags for _, feature in of_table) for of_table in reads.values())
        ids, weights, lengths = [], [], torch.zeros(len(self._tables), size, dtype=torch.int64, device=self._device)
        for table, of_table in zip(self._tables, lengths, strict=True):
            done = 0
            for bags, feature in reads.get(table, ()):
                span, bag, factors = members(bags, feature)
                own = bags.ids.view(-1)[span]
                for outside in own[(own < 0) | (own >= len(table.weight))][:1].tolist():  # FBGEMM would read row 0
                    raise bad_id(table, outside)
                of_table[done : (done := done + feature.bags)] = torch.bincount(bag, minlength=feature.bags)
                ids.append(own)
                weights.append(factors)
        return self._module(torch.cat(ids), F.pad(lengths.flatten().cumsum(0), (1, 0)), torch.cat(weights))


def _as_contributions(gradient: Gradient) -> list[Contribution]:
    if gradient.dense is None:
        return gradient.contributions
    rows, dim = gradient.dense.shape
    whole = Contribution(
        Bags(torch.arange(rows, device=gradient.dense.device)), Feature(0, rows, 0, dim), gradient.dense
    )
    return [whole, *gradient.contributions]

"""Does a fused optimizer give PyTorch's answer on your batches, duplicates and all?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from recframe_kernels import fbgemm
from recframe_kernels.jagged import JaggedTensor
from recframe_kernels.ops.layout import Bags
from recframe_kernels.optim.optimizer import TableOptimizer
from recframe_kernels.tables.collections import EmbeddingBagConfig, pool

Step = tuple[JaggedTensor, Tensor]  # a batch of bags, and the gradient of its result
# (initial rows, steps, pooling, learner, lr) -> the rows after those steps
Subject = Callable[[Tensor, Sequence[Step], str, str, float], Tensor]

_TORCH = {"sgd": "SGD", "adagrad": "Adagrad", "rmsprop": "RMSprop", "adam": "Adam", "adamw": "AdamW"}
_TIMES_PYTORCHS_ERROR = 10
_CATCH_UP_MARGIN = 0.005  # of the distance moved; see ops/clock.py


@dataclass(frozen=True)
class Report:
    """Errors are the norm of the difference from the float64 run, over the norm of the distance that its rows moved."""

    error: float
    pytorch_error: float  # of the same run in float32
    allowed: float
    repeats: bool  # two runs gave the same bits

    @property
    def verdict(self) -> str:
        return "rounding" if self.error <= self.allowed else "fault"

    def __str__(self) -> str:
        errors = f"error {self.error:.1e}, PyTorch's float32 {self.pytorch_error:.1e}, allowed {self.allowed:.1e}"
        return f"{self.verdict}: {errors}; two runs {'repeat' if self.repeats else 'differ'}"


def check(
    config: EmbeddingBagConfig,
    batches: Sequence[JaggedTensor | Step],
    learner: str = "sgd",
    lr: float = 0.01,
    subject: str | Subject = "recframe",
) -> Report:
    """Train a table beside a float64 `nn.EmbeddingBag` under torch.optim, a step for each batch.

    A batch with no gradient gets a seeded one. `subject` is "recframe", "fbgemm" for FBGEMM's own fused module, or a
    function that trains something else. An error is rounding if it is within ten times PyTorch's own in float32, or for
    recframe's Adam on rows that sat steps out, within its closed form's margin.
    """
    if learner not in (*_TORCH, "sparse_adam") or config.kind or config.dtype != torch.float32 or not batches:
        raise ValueError(
            f"check needs batches, a dense float32 table, and a learner of {', '.join(_TORCH)}, sparse_adam."
        )
    if isinstance(subject, str) and subject not in _SUBJECTS:
        raise ValueError(f"Unknown subject {subject!r}; give {', '.join(_SUBJECTS)}, or a function.")
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    steps = [
        batch
        if isinstance(batch, tuple)
        else (batch, draw(len(batch.lengths()), config.embedding_dim).to(batch.values().device))
        for batch in batches
    ]
    start = replace(config, seed=config.seed or 0).build(steps[0][1].device).rows().detach()
    train = _SUBJECTS[subject] if isinstance(subject, str) else subject
    first, second = (train(start.clone(), steps, config.pooling, learner, lr).detach() for _ in range(2))
    exact, single = (
        _pytorch(start.to(dtype, copy=True), steps, config.pooling, learner, lr)
        for dtype in (torch.float64, torch.float32)
    )
    moved = (exact - start).norm().clamp(min=1e-300)
    error, pytorch_error = (((rows - exact).norm() / moved).item() for rows in (first, single))
    allowed = _TIMES_PYTORCHS_ERROR * max(pytorch_error, torch.finfo(torch.float32).eps)
    if subject == "recframe" and learner in ("adam", "adamw"):
        touched = [bags.values().unique() for bags, _ in steps]
        allowed = max(allowed, _CATCH_UP_MARGIN * any(not torch.equal(ids, touched[0]) for ids in touched))
    return Report(error, pytorch_error, allowed, torch.equal(first, second))


def _pytorch(rows: Tensor, steps: Sequence[Step], pooling: str, learner: str, lr: float) -> Tensor:
    bag = nn.EmbeddingBag.from_pretrained(
        rows, False, mode="sum", sparse=learner == "sparse_adam", include_last_offset=True
    )
    optimizer = getattr(torch.optim, _TORCH.get(learner, "SparseAdam"))(bag.parameters(), lr=lr)
    for bags, gradient in steps:
        weights = bags.weights_or_none()
        pooled = bag(bags.values().long(), bags.offsets(), None if weights is None else weights.to(rows.dtype))
        (pooled / bags.lengths().clamp(min=1)[:, None] if pooling == "mean" else pooled).backward(
            gradient.to(rows.dtype)
        )
        optimizer.step()
        optimizer.zero_grad()
    return bag.weight.detach()


def _recframe(rows: Tensor, steps: Sequence[Step], pooling: str, learner: str, lr: float) -> Tensor:
    table = EmbeddingBagConfig(name="checked", num_embeddings=len(rows), embedding_dim=rows.shape[1], seed=0).build(
        rows.device
    )
    table.load_state_dict({"weight": rows})
    optimizer = TableOptimizer(table, learner, lr)
    for bags, gradient in steps:
        flat = Bags(bags.values(), bags.offsets(), bags.weights_or_none())
        pool([table], flat, len(gradient), means=(pooling == "mean",)).backward(gradient)
        optimizer.step()
    return table.rows()


def _fbgemm(rows: Tensor, steps: Sequence[Step], pooling: str, learner: str, lr: float) -> Tensor:
    fbgemm.check_settings(learner, 0, [rows.dtype])
    mode = getattr(fbgemm.import_fbgemm(rows.device).PoolingMode, pooling.upper())
    module = fbgemm.make_module([rows.shape], rows.device, learner, learning_rate=lr, eps=1e-10, pooling_mode=mode)
    (weight,) = module.split_embedding_weights()
    weight.copy_(rows)
    for bags, gradient in steps:
        module(bags.values().clone(), bags.offsets().clone(), bags.weights_or_none()).backward(gradient)
    return weight


_SUBJECTS: dict[str, Subject] = {"recframe": _recframe, "fbgemm": _fbgemm}

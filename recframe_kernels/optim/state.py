"""Each rule's state per row: how it starts, and how it is saved and loaded."""

from typing import Any

import torch
from torch import Tensor

from recframe_kernels import memory
from recframe_kernels.ops.clock import Clock
from recframe_kernels.ops.update import Rule
from recframe_kernels.tables.dense import DenseTable

_WITH_MOMENTUM = (Rule.ADAM, Rule.SPARSE_ADAM, Rule.PARTIAL_ROWWISE_ADAM)
_ROWWISE = (Rule.ROWWISE_ADAGRAD, Rule.PARTIAL_ROWWISE_ADAM)
WITH_HISTORY = (Rule.ADAM, Rule.RMSPROP)  # their torch.optim twins also change the state of untouched rows
_TENSORS = ("momentum", "square", "last_step")


def attach(table: DenseTable, rule: Rule, clock: Clock, initial_square: float) -> None:
    """Give the table fresh state, in place of any earlier optimizer's."""
    table.settle()
    storage, device = table.storage, clock.device
    shape = storage.weight.shape
    storage.clock = clock
    storage.momentum = memory.zeros(shape, torch.float32, device) if rule in _WITH_MOMENTUM else None
    storage.last_step = memory.zeros(shape[:1], torch.int32, device) if rule in WITH_HISTORY else None
    storage.square = None
    if rule != Rule.SGD:
        storage.square = memory.zeros(shape[:1] if rule in _ROWWISE else shape, torch.float32, device)
        if initial_square:
            storage.square.fill_(initial_square)


def dump(table: DenseTable) -> dict[str, Any]:
    storage = table.storage
    assert storage.clock
    state = {name: getattr(storage, name) for name in _TENSORS if getattr(storage, name) is not None}
    if storage.lags:  # the table's own state_dict has caught-up rows, from which these cannot be had back
        state["raw_rows"] = storage.weight.detach()
    return {**state, "step": storage.clock.now, "clock": storage.clock.dump()}


@torch.no_grad()
def load(table: DenseTable, state: dict[str, Any], clock: Clock) -> None:
    """Load the state, and leave what the table reads as unchanged."""
    storage = table.storage
    for name in _TENSORS:
        ours, theirs = getattr(storage, name), state.get(name)
        if _shape(ours) != _shape(theirs):
            raise ValueError(
                f"Table {table.name!r}: {name} has shape {_shape(ours)}, but was saved as {_shape(theirs)}."
            )
    table.settle()
    storage.clock = clock
    for name in state.keys() & _TENSORS:
        getattr(storage, name).copy_(state[name])
    if "raw_rows" in state:
        current = storage.weight.clone()
        storage.weight.copy_(state["raw_rows"])
        storage.lags = True
        # Other weights than the saved ones are the caller's choice, and stay. Rounding may differ between devices.
        saved = table.rows().to(current.dtype)
        if not torch.allclose(saved, current, rtol=4 * torch.finfo(current.dtype).eps, atol=1e-7):
            table.settle()
            storage.weight.copy_(current)


def _shape(tensor: Tensor | None) -> tuple[int, ...] | None:
    return None if tensor is None else tuple(tensor.shape)

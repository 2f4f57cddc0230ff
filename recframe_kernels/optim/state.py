"""Each rule's state per row: how it starts, and how it is saved and loaded."""

from typing import Any

import torch

from recframe_kernels import memory
from recframe_kernels.ops.clock import Clock
from recframe_kernels.ops.update import Rule
from recframe_kernels.sharding.tensor import as_state, pieces_of
from recframe_kernels.tables.dense import DenseTable

_WITH_MOMENTUM = (Rule.ADAM, Rule.SPARSE_ADAM, Rule.PARTIAL_ROWWISE_ADAM)
ROWWISE = (Rule.ROWWISE_ADAGRAD, Rule.PARTIAL_ROWWISE_ADAM)
WITH_HISTORY = (Rule.ADAM, Rule.RMSPROP)  # their torch.optim twins also change the state of untouched rows
_TENSORS = ("momentum", "square", "last_step")


def attach(table: DenseTable, rule: Rule, clock: Clock, initial_square: float) -> None:
    """Give the table fresh state, in place of any earlier optimizer's."""
    storage, device, shape = table.storage, clock.device, table.weight.shape  # which builds and settles the rows
    storage.clock, storage.initial_square, storage.engine = clock, initial_square, None
    storage.momentum = memory.zeros(shape, torch.float32, device) if rule in _WITH_MOMENTUM else None
    storage.last_step = memory.zeros(shape[:1], torch.int32, device) if rule in WITH_HISTORY else None
    storage.square = None
    if rule != Rule.SGD:
        storage.square = memory.zeros(shape[:1] if rule in ROWWISE else shape, torch.float32, device)
        if initial_square:
            storage.square.fill_(initial_square)


def state_bytes_per_row(rule: Rule, columns: Any) -> Any:
    square = 0 if rule == Rule.SGD else 1 if rule in ROWWISE else columns
    return 4 * (columns * (rule in _WITH_MOMENTUM) + square + (rule in WITH_HISTORY))


def dump(table: DenseTable) -> dict[str, Any]:
    storage = table.storage
    assert storage.clock
    tensors = {name: getattr(storage, name) for name in _TENSORS if getattr(storage, name) is not None}
    if storage.lags:  # the table's own state_dict has caught-up rows, from which these cannot be had back
        tensors["raw_rows"] = storage.weight.detach()
    state = {name: as_state(table.placement, tensor.__getitem__) for name, tensor in tensors.items()}
    return {**state, "step": storage.clock.now, "clock": storage.clock.dump()}


@torch.no_grad()
def load(table: DenseTable, state: dict[str, Any], clock: Clock) -> None:
    """Load the state, and leave what the table reads as unchanged."""
    storage = table.storage
    names = [name for name in _TENSORS if getattr(storage, name) is not None]
    if names != [name for name in _TENSORS if name in state]:
        raise ValueError(f"Table {table.name!r} has the state {names}, but was saved with {list(state)}.")
    table.settle()
    for name in names:
        table.load_block(getattr(storage, name), state[name], name)
    storage.clock, storage.lags = clock, "raw_rows" in state
    for rows, raw in pieces_of(state["raw_rows"], table.block) if storage.lags else ():
        current = storage.weight[rows].clone()
        storage.weight[rows] = raw
        # Other weights than the saved ones are the caller's choice, and stay. Rounding may differ between devices.
        if not torch.allclose(table.own_rows(rows), current, rtol=4 * torch.finfo(current.dtype).eps, atol=1e-7):
            table.settle_rows(rows)
            storage.weight[rows] = current

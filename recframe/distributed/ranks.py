"""This process's place in its job, and messages between ranks. A lone process is rank 0 of 1. Nothing is pickled."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def own_share(count: int) -> slice:
    """This rank's run of `count` things. The runs of all ranks follow each other."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


def on_any_rank(flag: bool) -> bool:
    if world_size() == 1:
        return flag
    dist.all_reduce(votes := torch.tensor(int(flag)))
    return bool(votes)


def from_first(compute: Callable[[], Any]) -> Any:
    """A value that rank 0 alone computes. It travels as JSON."""
    if world_size() == 1:
        return compute()
    text = json.dumps(compute(), default=lambda number: number.item()) if rank() == 0 else ""
    return json.loads(_gather_bytes(text.encode())[0])


def gather_rows(own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For each name, all ranks' rows in rank order. A rank may have any number of rows, or lack the name."""
    if world_size() == 1:
        return dict(own)
    parts = [safetensors.torch.load(data) for data in _gather_bytes(safetensors.torch.save(dict(own)))]
    return {name: torch.cat([part[name] for part in parts if name in part]) for name in set().union(*parts)}


def _gather_bytes(own: bytes) -> list[bytes]:
    sizes = torch.zeros(world_size(), dtype=torch.int64)
    sizes[rank()] = len(own)
    dist.all_reduce(sizes)
    parts = [bytearray(own) if i == rank() else bytearray(size) for i, size in enumerate(sizes.tolist())]
    for source, part in enumerate(parts):
        if part:
            dist.broadcast(torch.frombuffer(part, dtype=torch.uint8), source)
    return [bytes(part) for part in parts]

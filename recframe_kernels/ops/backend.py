"""Which implementation of an op runs: a fixed rule of the device, never a timing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

BACKENDS = ("reference", "cpu", "cuda")
_forced: str | None = None


def backend_for(device: torch.device) -> str:
    """`cpu` (numba) on the CPU, `cuda` (Triton) on a CUDA card, and `reference` (plain PyTorch) elsewhere."""
    return _forced or _backend_of(device.type)


def implementation(op: str, device: torch.device) -> Any:
    """The module that runs `op` on `device`. An op with no kernel for that back end runs its reference."""
    return _module(op, backend_for(device))


def float32_implementation(op: str, *tensors: torch.Tensor) -> Any:
    """The same for an op whose kernels take float32 alone: other precisions, and autocast, run the reference."""
    device = tensors[0].device
    plain = all(tensor.dtype == torch.float32 for tensor in tensors) and not torch.is_autocast_enabled(device.type)
    return _module(op, backend_for(device) if plain else "reference")


def host_implementation(op: str) -> Any:
    """The numba kernels of an op that always runs on the host. They are imported only now."""
    return _module(op, "cpu")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run every op on one back end, to compare it with another."""
    global _forced
    if name not in BACKENDS:
        raise ValueError(f"Unknown back end {name!r}; choose from {', '.join(BACKENDS)}.")
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous


@cache
def _backend_of(device_type: str) -> str:
    if device_type == "cpu" or (device_type == "cuda" and find_spec("triton")):
        return device_type
    return "reference"


@cache
def _module(op: str, backend: str) -> Any:
    name = f"{__package__}.{op}.{backend}"
    return import_module(name if find_spec(name) else f"{__package__}.{op}.reference")

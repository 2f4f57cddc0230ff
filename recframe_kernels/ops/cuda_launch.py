"""The host's side of the Triton table kernels: descriptors on the device, and the fixed rule for tile sizes."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from recframe_kernels.ops import layout
from recframe_kernels.ops.layout import Feature, Storage

Rows = tuple[tuple[int, ...], ...]

ELEMENT_OF = {torch.float32: tl.float32, torch.bfloat16: tl.bfloat16, torch.float16: tl.float16}
_captured: dict[tuple[Rows, torch.device], Tensor] = {}


def describe(table: Storage) -> tuple[int, ...]:
    """The columns of `Storage.describe()` that stay the same from step to step. The clock is a kernel argument."""
    return table.describe()[: layout.CLOCK]


def descriptor(rows: Rows, device: torch.device) -> Tensor:
    """`rows` as int64 on the device. Recent ones are cached, and one that a CUDA graph reads is kept for good."""
    tensor = _upload(rows, device)
    return _captured.setdefault((rows, device), tensor) if _is_capturing(device) else tensor


@lru_cache(maxsize=1024)
def _upload(rows: Rows, device: torch.device) -> Tensor:
    if _is_capturing(device):
        raise RuntimeError("Run the step once, on the same tables and shapes, before capturing it in a CUDA graph.")
    host = torch.tensor(rows, dtype=torch.int64, device="cpu")
    return host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else host


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


@lru_cache(maxsize=1024)
def layers_of(features: tuple[Feature, ...]) -> list[int]:
    """A number from 0 for each feature, such that features with the same number share no bag."""
    layers, ends = [0] * len(features), [0] * len(features)
    for i in sorted(range(len(features)), key=features.__getitem__):
        layers[i] = next(layer for layer, end in enumerate(ends) if end <= features[i].first_bag)
        ends[layers[i]] = features[i].first_bag + features[i].bags
    return layers


def vector_width(tables: Sequence[tuple[int, ...]], dtype: torch.dtype, float_offsets: Iterable[int]) -> int:
    """How many elements, up to 4, every row of these described tables, and each offset in float32s, is aligned to."""
    columns = list(zip(*tables, strict=True))
    weights = math.gcd(*columns[layout.WEIGHT]) // dtype.itemsize
    state = math.gcd(*columns[layout.MOMENTUM], *columns[layout.SQUARE]) // 4
    return math.gcd(4, columns[layout.DIM][0], weights, state, *float_offsets)


@cache
def tiling(dim: int, vector: int) -> dict[str, Any]:
    """Launch options for a tile of HEIGHT whole rows, padded to WIDTH, of which a thread holds about 8 elements.

    With fewer rows than threads, each thread loads the ids and addresses of its own rows, and needs no shared memory.
    """
    width = 1 << (dim - 1).bit_length()
    height, warps = min(max(1024 // width, 1), 64), min(max(width // 256, 4), 16)
    return {"DIM": dim, "VECTOR": vector, "HEIGHT": height, "WIDTH": width, "num_warps": warps}


def cdiv(size: int, block: int) -> int:
    return -(-size // block)  # triton.cdiv takes microseconds

"""Rows of 8-bit or 4-bit codes in FBGEMM's fused layouts: value = code * scale + bias.

A row is its codes, the lowest bits first, and then its scale and bias: float32 at 8 bits, float16 at 4.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from recframe_kernels.ops.backend import host_implementation
from recframe_kernels.ops.layout import Bags, Feature

_SCALE_DTYPE = {8: torch.float32, 4: torch.float16}


class Packed(NamedTuple):
    name: str
    rows: Tensor  # [rows, row_bytes] uint8
    dim: int
    bits: int


def row_bytes(dim: int, bits: int) -> int:
    return -(-dim * bits // 8) + 2 * _SCALE_DTYPE[bits].itemsize


def quantize(rows: Tensor, bits: int) -> Tensor:
    """[n, dim] -> [n, row_bytes]. The bias is a row's least value, and the highest code its greatest."""
    rows, top, dtype = rows.float(), 2**bits - 1, _SCALE_DTYPE[bits]
    bias = rows.amin(1, keepdim=True).to(dtype)
    scale = ((rows.amax(1, keepdim=True) - bias.float()) / top).to(dtype)
    if not (bias.isfinite().all() and scale.isfinite().all()):
        raise ValueError(f"Rows with values that are not finite in {dtype} cannot be quantized to {bits} bits.")
    if bits == 4:
        scale = scale.masked_fill(scale == 0, 1)
    codes = ((rows - bias.float()) / scale.float()).nan_to_num_(0).round_().clamp_(0, top).to(torch.uint8)
    if bits == 4:
        codes = F.pad(codes, (0, rows.shape[1] % 2))
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return torch.cat([codes, torch.cat([scale, bias], 1).view(torch.uint8)], 1)


def dequantize(packed: Tensor, dim: int, bits: int) -> Tensor:
    """[n, row_bytes] -> [n, dim]"""
    codes, tail = packed.tensor_split([-(-dim * bits // 8)], 1)
    if bits == 4:
        codes = torch.stack([codes & 15, codes >> 4], 2).flatten(1)[:, :dim]
    factors = tail.clone(memory_format=torch.contiguous_format).view(_SCALE_DTYPE[bits]).float()
    return torch.addcmul(factors[:, 1:], codes.float(), factors[:, :1])


def lookup_on_cpu(tables: Sequence[Packed], features: Sequence[Feature], bags: Bags, out: Tensor) -> Tensor:
    """`lookup` straight from the codes. Elsewhere, the distinct rows are dequantized and then looked up."""
    host_implementation("quantized").lookup(tables, features, bags, out)
    return out

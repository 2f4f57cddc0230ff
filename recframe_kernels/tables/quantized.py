"""Tables of 8-bit or 4-bit rows, for evaluation and serving."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import torch
from torch import Tensor

from recframe_kernels import memory
from recframe_kernels.ops.backend import backend_for
from recframe_kernels.ops.layout import Bags, Feature
from recframe_kernels.ops.quantized import Packed, dequantize, lookup_on_cpu, quantize, row_bytes
from recframe_kernels.sharding.tensor import row_ranges
from recframe_kernels.tables.base import ComputedTable, Options, Table
from recframe_kernels.tables.dense import DenseTable


@dataclass(frozen=True)
class Quantized:
    """Load a dense table's `state_dict` into it. It is not trained, and every rank holds all of it."""

    bits: int = 8

    def __post_init__(self) -> None:
        if self.bits not in (8, 4):
            raise ValueError(f"Rows are quantized to 8 or 4 bits, not {self.bits}.")

    def build(self, name: str, rows: int, dim: int, **options: Unpack[Options]) -> Table:
        if row_bytes(dim, self.bits) >= dim * options.get("dtype", torch.float32).itemsize:
            return DenseTable(name, rows, dim, **options)
        return QuantizedTable(name, rows, dim, self.bits, **options)


class QuantizedTable(ComputedTable):
    kind = "quantized"
    codes: Tensor

    def __init__(self, name: str, rows: int, dim: int, bits: int, **options: Unpack[Options]) -> None:
        super().__init__(name, rows, dim, seed=0)
        device, self.bits = torch.device(options.get("device", "cpu")), bits
        self.register_buffer("codes", memory.zeros((rows, row_bytes(dim, bits)), torch.uint8, device))

    @property
    def device(self) -> torch.device:
        return self.codes.device

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes

    def settings(self) -> str:
        return f"int{self.bits}"

    def compute(self, ids: Tensor) -> Tensor:
        return dequantize(self.codes[ids], self.embedding_dim, self.bits)

    @classmethod
    def read_directly(cls, tables: Sequence[Any], features: Sequence[Feature], bags: Bags, shape: Sequence[int]) -> Any:
        device = tables[0].device
        if not (device.type == bags.ids.device.type == backend_for(device) == "cpu"):
            return None
        packed = [Packed(table.name, table._buffers["codes"], table.embedding_dim, table.bits) for table in tables]
        return lookup_on_cpu(packed, features, bags, memory.empty(shape, device))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (weight := state_dict.pop(prefix + "weight", None)) is not None:
            self.check_shape(weight, "weight")
            for rows in row_ranges(weight.shape):
                self.codes[rows.start : rows.stop] = quantize(weight[rows.start : rows.stop].detach(), self.bits)
            state_dict[prefix + "codes"] = self.codes
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

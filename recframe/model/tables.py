"""From `embedding_tables` to the kind of each table."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from recframe.config import Config
from recframe.config.schema.tables import OPTIONS, QUANTIZED
from recframe_kernels import QR, Dynamic, MixedDim, Quantized, TensorTrain
from recframe_kernels.tables.base import Kind

_KINDS: dict[str, Any] = {
    "tensor_train": TensorTrain,
    "dynamic": Dynamic,
    "qr": QR,
    "mixed_dim": MixedDim,
    "int8": partial(Quantized, 8),
    "int4": partial(Quantized, 4),
}


def kind_for(config: Config, field: str, dim: int, sizes: Mapping[str, int], growth: Mapping[str, int]) -> Kind | None:
    """None for a dense table. `sizes` are the rows of all the model's fields.

    The choice is made on the sizes before their `growth`, so that a table keeps its form when training continues.
    """
    entry, sizes = config.table_settings(field), {name: rows - growth.get(name, 0) for name, rows in sizes.items()}
    rows, place = sizes[field], sorted(sizes, key=sizes.__getitem__, reverse=True).index(field)
    if entry["kind"] == "dense" or rows < entry.get("min_rows", 0) or place >= entry.get("largest", len(sizes)):
        return None
    kind = _KINDS[entry["kind"]](**{name: entry[name] for name in OPTIONS[entry["kind"]] if name in entry})
    if not growth.get(field) or entry["kind"] in QUANTIZED:
        return kind
    first = kind.build(field, rows, dim, seed=0, deferred=True)
    return None if first.is_dense else MixedDim(first.narrow.embedding_dim) if isinstance(kind, MixedDim) else kind

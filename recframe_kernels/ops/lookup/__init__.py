"""Table-batched lookup, pooled or not."""

from collections.abc import Sequence

from torch import Tensor

from recframe_kernels.ops.backend import implementation
from recframe_kernels.ops.layout import Bags, Feature, Storage


def lookup(tables: Sequence[Storage], features: Sequence[Feature], bags: Bags, out: Tensor) -> Tensor:
    """Sum (or average) the rows of every bag; `features[f]` reads `tables[f]`. Not differentiable.

    Each feature writes its part of `out`, which is float32 and contiguous. Rows that lag are read as caught up, and are
    left as they are. An empty bag gives zeros, and a weighted mean divides by the bag's length.
    """
    device = tables[0].weight.device
    if bags.ids.device != device:
        raise ValueError(f"The ids are on {bags.ids.device}, but table {tables[0].name!r} is on {device}.")
    engines = dict.fromkeys(table.engine for table in tables)
    for engine in engines:
        own = tables, features
        if len(engines) > 1:
            own = tuple(zip(*(pair for pair in zip(*own, strict=True) if pair[0].engine is engine), strict=True))  # type: ignore[assignment]
        (engine or implementation("lookup", device)).lookup(*own, bags, out)
    return out

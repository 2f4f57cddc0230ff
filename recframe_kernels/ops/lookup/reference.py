from collections.abc import Sequence

import torch
from torch import Tensor

from recframe_kernels.ops import clock as c
from recframe_kernels.ops.layout import Bags, Feature, Storage, bad_id


def lookup(tables: Sequence[Storage], features: Sequence[Feature], bags: Bags, out: Tensor) -> None:
    for table, feature in zip(tables, features, strict=True):
        span, bag, scale = members(bags, feature)
        ids = bags.ids[span]
        outside = ids[(ids < 0) | (ids >= len(table.weight))]
        if len(outside):
            raise bad_id(table, int(outside[0]))
        rows = caught_up(table, ids) if table.lags else table.weight.detach()[ids].float()
        feature_view(out, feature, rows.shape[1]).zero_().index_add_(0, bag, rows * scale[:, None])


def members(bags: Bags, feature: Feature) -> tuple[slice, Tensor, Tensor]:
    """Where a feature's ids lie in `bags.ids`, and for each of them its bag within the feature and its factor."""
    first, end = feature.first_bag, feature.first_bag + feature.bags
    offsets = torch.arange(first, end + 1).to(bags.ids) if bags.offsets is None else bags.offsets[first : end + 1]
    span, lengths = slice(int(offsets[0]), int(offsets[-1])), offsets.diff()
    bag = torch.repeat_interleave(lengths)
    scale = torch.ones_like(bag, dtype=torch.float32) if bags.weights is None else bags.weights.detach()[span]
    return span, bag, scale / lengths[bag] if feature.mean else scale


def feature_view(result: Tensor, feature: Feature, dim: int) -> Tensor:
    """The [bags, dim] part of a lookup's result, or of its gradient, that belongs to one feature."""
    return result.as_strided((feature.bags, dim), (feature.out_stride, 1), result.storage_offset() + feature.out_start)


def caught_up(table: Storage, ids: Tensor) -> Tensor:
    """Rows as dense Adam would have them now."""
    assert table.clock and table.momentum is not None and table.square is not None and table.last_step is not None
    header, history = table.clock.tensor[: c.HEADER], table.clock.tensor[c.HEADER :].view(-1, c.COLUMNS)
    then = history[table.last_step[ids]]
    a, b = then[:, c.SUM_A, None], then[:, c.SUM_B, None]
    kept = (history[table.clock.now, c.LOG_KEPT] - then[:, c.LOG_KEPT, None]).exp()
    moved = a * table.momentum[ids] / (table.square[ids].sqrt() * a / b + header[c.EPS])
    return (kept * (table.weight.detach()[ids] - moved.where(a > 0, 0))).float()

from collections.abc import Sequence

import torch
from torch import Tensor

from recframe_kernels.ops.tensor_train import Shape, Train


def train_rows(trains: Sequence[Train]) -> Sequence[Tensor]:
    with torch.autocast(trains[0].ids.device.type, enabled=False):
        return [_rows(*train) for train in trains]


def _rows(shape: Shape, cores: Sequence[Tensor], ids: Tensor) -> Tensor:
    """Gathers go through `torch.embedding`, whose gradient uses no atomics."""
    prefixes, products, columns = ids.new_zeros(1), cores[0].new_ones(1, 1), 1  # products: [prefixes, columns x rank]
    for k, (core, divisor) in enumerate(zip(cores, shape.divisors, strict=True)):
        longer, rank, width = (ids // divisor).unique_consecutive(), shape.ranks[k], shape.widths[k] // shape.ranks[k]
        before = torch.embedding(products, torch.searchsorted(prefixes, longer // shape.rows[k]))
        slices = torch.embedding(core, longer % shape.rows[k])
        slices = slices.view(-1, width, rank).mT if k == len(cores) - 1 else slices.view(-1, rank, width)
        prefixes, products = longer, (before.view(-1, columns, rank) @ slices).flatten(1)
        columns *= shape.columns[k]
    return products

"""Taking a batch of bags apart by feature. A GPU must be waited for."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recframe_kernels.ops.layout import Bags, Feature, bad_offsets


def id_spans(features: Sequence[Feature], bags: Bags) -> list[tuple[int, int]]:
    """Where each feature's ids start and end."""
    spans = [(feature.first_bag, feature.first_bag + feature.bags) for feature in features]
    if bags.offsets is not None:
        spans = [(start, end) for start, end in bags.offsets[torch.from_numpy(np.array(spans))].tolist()]
    count = bags.ids.numel()
    if not all(0 <= start <= end <= count for start, end in spans):
        raise bad_offsets(bags)
    return spans


def distinct(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct ids, ascending, and each id's place among them. numpy's sort is the faster one on the CPU."""
    if not ids.is_cpu:
        return ids.unique(return_inverse=True)
    found, places = np.unique(ids.numpy(), return_inverse=True)
    return torch.from_numpy(found), torch.from_numpy(places)


def own_bags(features: Sequence[Feature], bags: Bags) -> tuple[Bags, list[Feature]]:
    """A copy of each feature's bags, one after another, and the features as they read those."""
    (ids, offsets, weights), spans = bags, id_spans(features, bags)
    if offsets is not None:
        lengths = offsets.diff()
        offsets = F.pad(torch.cat([lengths[f.first_bag : f.first_bag + f.bags] for f in features]).cumsum(0), (1, 0))
    ids = torch.cat([ids[start:end] for start, end in spans])
    weights = None if weights is None else torch.cat([weights[start:end] for start, end in spans])
    firsts = accumulate((feature.bags for feature in features), initial=0)
    return Bags(ids, offsets, weights), [Feature(first, *f[1:]) for f, first in zip(features, firsts, strict=False)]

"""The two messages that tables send."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def trade_counts(counts: Tensor) -> list[list[int]]:
    """Send row r of `counts` [ranks, n] to rank r. Row r of the result came from rank r."""
    received = torch.empty_like(counts)
    dist.all_to_all_single(received, counts)
    return received.tolist()


def start_trade(values: Tensor, sent: Sequence[int], expected: Sequence[int]) -> tuple[Tensor, Any]:
    """Send the next `sent[r]` of the flat `values` to rank r. Returns the buffer to fill, and what to wait on."""
    received = values.new_empty(sum(expected))
    return received, dist.all_to_all_single(received, values, list(expected), list(sent), async_op=True)

"""The messages that tables send."""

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


def gather_all(rows: Tensor) -> Tensor:
    """The rows of all ranks, in rank order."""
    ranks, size = dist.get_world_size(), rows.numel()
    sizes = [size for (size,) in trade_counts(torch.full((ranks, 1), size, device=rows.device))]
    received, arrival = start_trade(rows.flatten().repeat(ranks), [size] * ranks, sizes)
    arrival.wait()
    return received.view(-1, *rows.shape[1:])


def start_trade(values: Tensor, sent: Sequence[int], expected: Sequence[int]) -> tuple[Tensor, Any]:
    """Send the next `sent[r]` of the flat `values` to rank r. Returns the buffer to fill, and what to wait on."""
    received = values.new_empty(sum(expected))
    return received, dist.all_to_all_single(received, values, list(expected), list(sent), async_op=True)

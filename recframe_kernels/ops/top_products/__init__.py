"""Masked top-k of inner products, whose memory does not grow with queries x items."""

from torch import Tensor

from recframe_kernels.ops.backend import implementation
from recframe_kernels.ops.topk import Lists, checked_lists


def top_products(
    queries: Tensor, items: Tensor, k: int, exclude: Lists | None = None, demote: Lists | None = None
) -> tuple[Tensor, Tensor]:
    """`topk_of_tiles` on the scores `queries @ items.T`. The CPU kernel never writes a score to memory."""
    if queries.dim() != 2 or queries.shape[1:] != items.shape[1:] or k < 1:
        shapes = f"{tuple(queries.shape)}, {tuple(items.shape)} and {k}"
        raise ValueError(f"top_products needs queries [rows, dim], items [n, dim] and k >= 1, not {shapes}.")
    queries, items = (part.detach().float().contiguous() for part in (queries, items))
    lists = (checked_lists(each, len(queries), len(items), queries.device) for each in (exclude, demote))
    return implementation("top_products", queries.device).top_products(queries, items, k, *lists)

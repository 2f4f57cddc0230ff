from torch import Tensor

from recframe_kernels.ops.topk import Lists, rows_per_tile, topk_of_tiles


def top_products(queries: Tensor, items: Tensor, k: int, exclude: Lists, demote: Lists) -> tuple[Tensor, Tensor]:
    tiles = (rows @ items.T for rows in queries.split(rows_per_tile(len(items), items.device)))
    return topk_of_tiles(tiles, k, exclude, demote)

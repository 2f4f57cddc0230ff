"""The floor of full ranking: every user's scores, tile by tile, and nothing done with them."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch

from benchmarks.measure import Bench, Measurement
from benchmarks.workloads import GOWALLA_ITEMS, GOWALLA_USERS, Run

Multiply = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]  # users, items, a buffer for their scores
LIBRARIES: dict[str, Multiply] = {
    "torch.mm": lambda users, items, out: torch.mm(users, items.T, out=out),
    "oneDNN": lambda users, items, _: torch.ops.mkldnn._linear_pointwise(users, items, None, "none", [], ""),
    "numpy": lambda users, items, out: np.matmul(users.numpy(), items.numpy().T, out=out.numpy()),
}
TILES = [(128, GOWALLA_ITEMS), (256, 4096), (512, 1024), (1024, 2048)]  # users, items
TRIAL_USERS = 2048


def full_ranking(work: Run, bench: Bench) -> Measurement:
    bench.set_imports_aside()
    users, items = (torch.randn(count, work.settings["embedding_size"]) for count in (GOWALLA_USERS, GOWALLA_ITEMS))

    def timed(some_users: torch.Tensor, choice: tuple[str, tuple[int, int]]) -> Measurement:
        library, tile = choice
        measurement, _ = bench.time_calls(partial(_score, some_users, items, LIBRARIES[library], tile))
        measurement.note += f"; fastest was {library} on tiles of {tile[0]} × {tile[1]}"
        return measurement

    return timed(users, min(product(LIBRARIES, TILES), key=lambda choice: timed(users[:TRIAL_USERS], choice).seconds))


def _score(users: torch.Tensor, items: torch.Tensor, multiply: Multiply, tile: tuple[int, int]) -> None:
    buffer = torch.empty(tile[0] * tile[1])
    for left, right in product(users.split(tile[0]), items.split(tile[1])):
        multiply(left, right, buffer[: len(left) * len(right)].view(len(left), len(right)))

"""Order the rows and cut them into training, validation and test rows, as RecBole does for the same seed."""

from typing import Any

import numpy as np
import torch

from recframe.config.errors import DataError
from recframe.data.arrays import first_appearances, positions_in, stable_order
from recframe.data.prepare.tables import PART, Data


def split_rows(data: Data, rows: np.ndarray) -> list[np.ndarray]:
    """Three arrays that share out `rows`, which index the interactions."""
    spec = data.spec
    if spec.benchmark_filename:
        rows = np.sort(rows)
        parts = part_of_file(data)[rows]
        return [rows[parts == part] for part in range(3)]
    ((method, argument),) = spec.split.items()
    if spec.splits_by_time:
        rows = rows[stable_order(data.times[rows])]
    else:
        generator = torch.Generator().manual_seed(spec.seed or 0)
        rows = rows.take(torch.randperm(len(rows), generator=generator, dtype=torch.int32).numpy())
    if method == "RS" and spec.group_by is None:
        return np.split(rows, np.cumsum(_ratio_sizes(np.array([len(rows)]), argument))[:2])
    if not data.uid and method != "TS":
        raise DataError(
            f"{spec.dataset} has no user and item columns, so it cannot be split by user; "
            "set eval_args to split: {RS: [0.8, 0.1, 0.1]} and group_by: none"
        )
    users = data.users.take(rows) if data.uid else np.zeros(len(rows), np.int32)
    size = data.size(data.uid) if data.uid else 1
    order = first_appearances(users, size)
    groups = positions_in(order, size).take(users)
    counts = np.bincount(groups, minlength=len(order))
    if method == "RS":
        sizes = _ratio_sizes(counts, argument)
    elif method == "LS":
        sizes = _leave_out_sizes(counts, argument)
    else:
        sizes = _time_sizes(counts, groups, data.times[rows], argument)
    grouped = rows.take(stable_order(groups))
    parts = np.tile(np.arange(3, dtype=np.int8), len(counts)).repeat(sizes.T.ravel())
    return [grouped[parts == part] for part in range(3)]


def part_of_file(data: Data) -> np.ndarray:
    """0, 1 or 2 for each row of pre-split files. The second of two files is the test part."""
    files = data.inter[PART].values
    return files * 2 if len(data.spec.benchmark_filename or []) == 2 else files


def _shares(ratios: Any) -> list[float]:
    return [ratio / sum(ratios) for ratio in ratios]


def _ratio_sizes(counts: np.ndarray, ratios: list[float]) -> np.ndarray:
    """[3, groups]. Held-out parts round down; one that would get nothing takes a row if training can spare it."""
    exact = np.outer(_shares(ratios), counts)
    sizes = exact.astype(np.int64)
    sizes[0] = counts - sizes[1] - sizes[2]
    for part in (2, 1):
        takes_one = (exact[part] > 0) & (exact[part] < 1) & (sizes[0] > 1)
        sizes[part] += takes_one
        sizes[0] -= takes_one
    return sizes


def _leave_out_sizes(counts: np.ndarray, mode: str) -> np.ndarray:
    """[3, groups]. One row always stays in training, and the test part is served first."""
    test = (counts > 1) * (mode != "valid_only")
    valid = (counts - test > 1) * (mode != "test_only")
    return np.stack([counts - valid - test, valid, test])


def _time_sizes(counts: np.ndarray, groups: np.ndarray, times: np.ndarray, ratios: list[float]) -> np.ndarray:
    """[3, groups]. Rows after a quantile of the ascending `times` are for the test; each user's others go by ratio."""
    train, valid, test = _shares(ratios)
    last_early = times[int((len(times) - 1) * (1 - test) + 1e-9)]  # the margin undoes the rounding of the ratios
    early = np.bincount(groups[times <= last_early], minlength=len(counts))
    training = (early * (train / (1 - test))).astype(np.int64) if valid else early
    return np.stack([training, early - training, counts - early])

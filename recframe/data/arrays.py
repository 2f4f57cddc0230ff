"""Ordering and grouping of NumPy arrays, with no loop over rows."""

import numpy as np


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`np.argsort(keys, kind="stable")`.

    Whole numbers of a modest range are packed with their positions and sorted as plain int64, which NumPy vectorises.
    """
    if not len(keys):
        return np.zeros(0, np.int64)
    bits, low, high = len(keys).bit_length(), int(keys.min()), int(keys.max())
    fits = max(-low, high) < 1 << 62 and high - low < 1 << (62 - bits)
    if not fits or (keys.dtype.kind == "f" and (keys != np.rint(keys)).any()):
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64)
    packed -= low
    packed <<= bits
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def first_appearances(ids: np.ndarray, size: int) -> np.ndarray:
    """The distinct values of `ids`, which lie in [0, size), in the order in which they first appear."""
    dtype = np.min_scalar_type(len(ids))
    first = np.full(size, len(ids), dtype)
    np.minimum.at(first, ids, np.arange(len(ids), dtype=dtype))
    return ids[np.sort(first[first < len(ids)])]


def positions_in(order: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` ids, its position in `order`; 0 for those that are absent."""
    positions = np.zeros(size, np.int32)
    positions[order] = np.arange(len(order), dtype=np.int32)
    return positions


def occurs(ids: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` ids, whether `ids` holds it."""
    present = np.zeros(size, bool)
    present[ids] = True
    return present


def starts_run(keys: np.ndarray) -> np.ndarray:
    """Whether each key differs from the one before it."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def distinct_by_row(rows: np.ndarray, ids: np.ndarray, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids paired with each row, ascending: int32 values and int64 offsets [num_rows + 1]."""
    pairs = rows.astype(np.int64)
    pairs <<= 32
    pairs |= ids
    pairs.sort()
    is_new = starts_run(pairs)
    pairs = pairs if is_new.all() else pairs[is_new]
    return pairs.astype(np.int32), np.searchsorted(pairs, np.arange(num_rows + 1) << 32)

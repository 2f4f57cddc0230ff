"""Maps from any 64-bit key to a slot, in host memory, with exact eviction of the lowest score."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from recframe_kernels.ops.backend import host_implementation

KEY, SLOT, SCORE, STAMP = range(4)  # a cell's columns; slot 0 marks an empty one, so no key is reserved


class Touch(IntEnum):
    NOT = 0
    RAISE = 1  # the score, to at least the given one
    COUNT = 2


class Search(NamedTuple):
    """Look for `keys[start:end]` in a map. Searches of one map must stand together."""

    map: "KeyMap"
    start: int
    end: int
    touch: Touch = Touch.NOT
    score: int = 0
    stamp: int = 0


class KeyMap:
    """Slots run from 1 to `capacity`, and are handed out in order. A score never falls."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self.restore(np.empty((0, 3), np.int64))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's slot, or 0."""
        slots = np.empty_like(keys)
        search([Search(self, 0, len(keys))], keys, slots)
        return slots

    def insert(self, keys: np.ndarray, scores: np.ndarray, stamp: int, evicts: bool) -> tuple[np.ndarray, np.ndarray]:
        """Add distinct, absent keys. Once the map is full, each replaces the key with the lowest (score, key) whose
        stamp is not `stamp`. Returns each key's slot, or 0 for no room; and the keys that the last of them replaced."""
        size = min(self.capacity, self.size + len(keys))
        if 2 * size > len(self.cells):
            self._rebuild(self.entries(), size)
        slots, replaced = np.zeros_like(keys), np.empty_like(keys)
        kernel = host_implementation("key_map").insert
        count = kernel(self.cells, self._heap, self.size, self.capacity, keys, scores, stamp, evicts, slots, replaced)
        self.size = size
        return slots, replaced[:count]

    def entries(self) -> np.ndarray:
        """(key, score, stamp) of slots 1 to `size`."""
        filled, entries = self.cells[self.cells[:, SLOT] != 0], np.empty((self.size, 3), np.int64)
        entries[filled[:, SLOT] - 1] = filled[:, [KEY, SCORE, STAMP]]
        return entries

    def restore(self, entries: np.ndarray) -> None:
        self.size = len(entries)
        self._rebuild(entries, len(entries))

    def _rebuild(self, entries: np.ndarray, size: int) -> None:
        count = 1 << max(4, (2 * size - 1).bit_length())
        raw = np.zeros(4 * count + 8, np.int64)
        self.cells = raw[-raw.ctypes.data % 64 // 8 :][: 4 * count].reshape(count, 4)  # none straddles a cache line
        self.address = self.cells.ctypes.data
        self._heap = np.empty((min(self.capacity, count // 2), 2), np.int64)
        if len(entries):
            host_implementation("key_map").fill(self.cells, self._heap, np.ascontiguousarray(entries))

    def __getstate__(self) -> tuple[int, np.ndarray]:
        return self.capacity, self.entries()

    def __setstate__(self, state: tuple[int, np.ndarray]) -> None:
        self.capacity = state[0]
        self.restore(state[1])


def search(
    searches: Sequence[Search], keys: np.ndarray, slots: np.ndarray, counts: np.ndarray | None = None
) -> list[int]:
    """Write each key's slot, or 0, and return each search's number of misses. A key counts once, or `counts` times."""
    flat = [number for one in searches for number in (one.map.address, len(one.map.cells), *one[1:])]
    jobs = np.array(flat, np.int64).reshape(len(searches), -1)
    return host_implementation("key_map").search(jobs, keys, slots, keys[:0] if counts is None else counts)

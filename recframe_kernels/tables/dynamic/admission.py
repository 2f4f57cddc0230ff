"""Which keys have come often enough to get a row."""

import numpy as np

from recframe_kernels.ops.key_map import KeyMap, Search, Touch, search


class Admission:
    """Counts the reads of keys that have no row. When it is full, it forgets those it has not met for longest."""

    def __init__(self, capacity: int, threshold: int) -> None:
        self.threshold, self.map, self.counts = threshold, KeyMap(capacity), np.zeros(capacity + 1, np.int64)

    def admits(self, keys: np.ndarray, counts: np.ndarray, tick: int) -> np.ndarray:
        """Add the counts of distinct keys, and return which are admitted. Those start again from zero."""
        slots = np.empty_like(keys)
        search([Search(self.map, 0, len(keys), Touch.RAISE, tick, tick)], keys, slots)
        is_new = slots == 0
        totals = counts + self.counts[slots] * ~is_new
        is_admitted = totals >= self.threshold
        to_add = is_new & ~is_admitted
        slots[to_add] = self.map.insert(keys[to_add], np.full(to_add.sum(), tick), tick, evicts=True)[0]
        self.counts[slots] = totals * ~is_admitted
        return is_admitted

    def state(self) -> np.ndarray:
        return np.column_stack([self.map.entries(), self.counts[1 : self.map.size + 1]])

    def restore(self, state: np.ndarray) -> None:
        state = state[: self.map.capacity]
        self.map.restore(state[:, :3])
        self.counts[1 : len(state) + 1] = state[:, 3]

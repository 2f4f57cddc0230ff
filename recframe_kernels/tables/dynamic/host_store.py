"""A table larger than the card: all rows and their optimizer state on the host, and the ones in use on the device."""

import numpy as np
import torch
from torch import Tensor

from recframe_kernels import memory
from recframe_kernels.ops.key_map import KeyMap, Search, Touch, search
from recframe_kernels.tables.dense import DenseTable

_HOST = torch.device("cpu")


class HostStore:
    """`cache` holds the slots read most recently. Those of the step in hand stay there until it is taken."""

    def __init__(self, cache: DenseTable, capacity: int) -> None:
        self.cache, self.map, self._capacity = cache, KeyMap(cache.num_embeddings - 1), capacity
        self.tensors: dict[str, Tensor] = {}  # by slot, under the names that a Storage has

    def bring(self, slots: np.ndarray, step: int, must_fit: bool = True) -> np.ndarray:
        """Move slots to the device, and return their rows there. Slot 0 has row 0."""
        wanted = np.unique(slots[slots != 0])
        search([Search(self.map, 0, len(wanted), Touch.RAISE, step, step)], wanted, lines := np.empty_like(wanted))
        missing = wanted[lines == 0]
        lines, replaced = self.map.insert(missing, np.full(len(missing), step), step, evicts=True)
        missing, lines = missing[lines != 0], lines[lines != 0]
        for name, cached in self.cache.tensors().items():
            host = self._host(name, cached)
            host[replaced] = cached[lines[len(lines) - len(replaced) :]].cpu()
            cached[lines] = host[missing].to(cached.device, non_blocking=True)
        found = self.map.find(slots)
        if must_fit and ((found == 0) & (slots != 0)).any():
            raise RuntimeError(
                f"A step reads more keys of {self.cache.name!r} than the {self.map.capacity} of its cache."
            )
        return found

    def start(self, slots: np.ndarray, rows: Tensor) -> None:
        """Give slots new rows and fresh state."""
        lines = self.map.find(slots)
        self.cache.start_rows(torch.from_numpy(lines[lines != 0]), rows[lines != 0])
        for name, cached in self.cache.tensors().items():
            self._host(name, cached)[slots] = rows.to(cached.dtype) if name == "weight" else self._fresh(name)

    def rows(self, slots: np.ndarray) -> Tensor:
        """Float32 rows on the device, wherever they are. Nothing moves."""
        lines, cached = self.map.find(slots), self.cache.weight.detach()
        rows = self._host("weight", cached)[slots].to(cached.device)
        rows[lines != 0] = cached[lines[lines != 0]]
        return rows.float()

    def state(self, size: int) -> dict[str, Tensor]:
        own = {f"host_{name}": tensor[: size + 1] for name, tensor in self.tensors.items()}
        return own | {"cached_slots": torch.from_numpy(self.map.entries())}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.map.restore(state["cached_slots"].numpy())
        self.tensors = {}
        for key in [key for key in state if key.startswith("host_")]:
            saved = state[key]
            self._host(key.removeprefix("host_"), saved)[: len(saved)] = saved

    def _fresh(self, name: str) -> float:
        return self.cache.storage.initial_square if name == "square" else 0.0

    def _host(self, name: str, like: Tensor) -> Tensor:
        if name not in self.tensors or self.tensors[name].shape[1:] != like.shape[1:]:
            self.tensors[name] = memory.zeros((self._capacity + 1, *like.shape[1:]), like.dtype, _HOST)
        return self.tensors[name]

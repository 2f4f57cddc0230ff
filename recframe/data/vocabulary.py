"""Tokens by id, kept as UTF-8 bytes until somebody asks for strings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from recframe.data.ragged import Ragged

PAD = "[PAD]"
T = TypeVar("T")


class Vocabulary:
    """Row i of `utf8` spells token i. Ids below `num_seen` are the pad and the tokens that occur in training."""

    def __init__(self, utf8: Ragged, num_seen: int) -> None:
        self.utf8 = utf8
        self.num_seen = num_seen

    def __len__(self) -> int:
        return len(self.utf8)

    @cached_property
    def tokens(self) -> np.ndarray:
        # UTF-8 never holds the byte 0xFF, so it can part the tokens for one decode and one split.
        joined = np.insert(self.utf8.values.numpy(), self.utf8.offsets[1:-1].numpy(), 0xFF)
        return np.array(joined.tobytes().decode(errors="surrogateescape").split("\udcff"), dtype=object)

    @cached_property
    def ids(self) -> dict[str, int]:
        return dict(zip(self.tokens, range(len(self)), strict=True))


class LazyMapping(Mapping[str, T], Generic[T]):
    """A read-only dict whose values are computed when they are read."""

    def __init__(self, keys: Iterable[str], compute: Callable[[str], T]) -> None:
        self._keys = list(keys)
        self._compute = compute

    def __getitem__(self, key: str) -> T:
        if key not in self._keys:
            raise KeyError(key)
        return self._compute(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

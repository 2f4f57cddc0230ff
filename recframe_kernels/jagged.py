"""Batches of lists of ids, laid out as TorchRec lays them out."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

Device = torch.device | str


class JaggedTensor:
    """Lists of different lengths: list i is `values[offsets[i]:offsets[i + 1]]`. Give `lengths` or `offsets`.

    They are checked against the values on the CPU. On a GPU that would stall the stream, so the kernels check instead.
    """

    def __init__(
        self,
        values: Tensor,
        weights: Tensor | None = None,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        bounds = offsets if lengths is None else lengths
        if bounds is None or bounds.dim() != 1 or (bounds.is_floating_point() and len(bounds)):
            raise ValueError("Give `lengths` or `offsets`, as a one-dimensional tensor of integers.")
        if weights is not None and weights.shape != values.shape[:1]:
            raise ValueError(f"{len(values)} values need as many weights, not {tuple(weights.shape)}.")
        self._values, self._weights = values, weights
        self._offsets = (bounds if lengths is None else F.pad(lengths.cumsum(0), (1, 0))).to(values.device, torch.int64)
        if values.device.type == "cpu":
            self._check(from_lengths=lengths is not None)
            if offsets is not None and not torch.equal(offsets.long(), self._offsets):
                raise ValueError("`lengths` and `offsets` describe different lists.")

    def values(self) -> Tensor:
        return self._values

    def weights_or_none(self) -> Tensor | None:
        return self._weights

    def weights(self) -> Tensor:
        if self._weights is None:
            raise ValueError("These lists have no weights.")
        return self._weights

    def offsets(self) -> Tensor:
        return self._offsets

    def lengths(self) -> Tensor:
        return self._offsets.diff()

    def to_dense(self) -> list[Tensor]:
        return list(self._values.split(self.lengths().tolist()))

    def to_padded_dense(self, desired_length: int | None = None, padding_value: float = 0) -> Tensor:
        """[lists, desired_length, ...], cut or padded on the right. The default length is the longest list's."""
        lengths = self.lengths()
        width = max(lengths.tolist(), default=0) if desired_length is None else desired_length
        positions = torch.arange(width, device=lengths.device)
        filled = positions < lengths[:, None]
        padded = self._values.new_full((*filled.shape, *self._values.shape[1:]), padding_value)
        padded[filled] = self._values[(self._offsets[:-1, None] + positions)[filled]]
        return padded

    def to(self, device: Device, non_blocking: bool = False) -> "JaggedTensor":
        values, weights, offsets = (
            None if part is None else part.to(device, non_blocking=non_blocking)
            for part in (self._values, self._weights, self._offsets)
        )
        assert values is not None
        return JaggedTensor(values, weights, offsets=offsets)

    def _check(self, from_lengths: bool) -> None:
        offsets, count = self._offsets.numpy(), len(self._values)
        if len(offsets) == 0 or offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any():
            raise ValueError("Lengths must not be negative, and offsets must start at 0 and never fall.")
        if offsets[-1] != count and from_lengths:
            raise ValueError(f"The lengths add up to {offsets[-1]}, but there are {count} values.")
        if offsets[-1] != count:
            raise ValueError(f"The offsets end at {offsets[-1]}, not at the {count} values: include the final end.")


class KeyedJaggedTensor:
    """One list per key and sample, key by key.

    Keys [a, b] with lengths [2, 0, 1, 1] and values [1, 2, 3, 4] mean a = [[1, 2], []] and b = [[3], [4]].
    """

    def __init__(
        self,
        keys: Sequence[str],
        values: Tensor,
        weights: Tensor | None = None,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        self._keys, self._index = list(keys), {key: index for index, key in enumerate(keys)}
        self._lists = JaggedTensor(values, weights, lengths, offsets)
        self._offset_per_key: list[int] | None = None
        if not keys or len(self._index) < len(keys):
            raise ValueError(f"The keys must be distinct, and at least one: {self._keys}.")
        lists = len(self.offsets()) - 1
        self._stride, extra = divmod(lists, len(keys))
        if extra:
            raise ValueError(
                f"{lists} lists cannot be shared equally by {len(keys)} keys. Give keys x batch size lengths, "
                "or offsets that include the final end."
            )

    @classmethod
    def from_jt_dict(cls, lists: Mapping[str, JaggedTensor]) -> "KeyedJaggedTensor":
        return cls._join(list(lists), list(lists.values()))

    def keys(self) -> list[str]:
        return self._keys

    def stride(self) -> int:
        """The batch size."""
        return self._stride

    def values(self) -> Tensor:
        return self._lists.values()

    def weights(self) -> Tensor:
        return self._lists.weights()

    def weights_or_none(self) -> Tensor | None:
        return self._lists.weights_or_none()

    def offsets(self) -> Tensor:
        return self._lists.offsets()

    def lengths(self) -> Tensor:
        return self._lists.lengths()

    def offset_per_key(self) -> list[int]:
        """Where each key's values start, and the end. On a GPU the first call waits for the stream."""
        if self._offset_per_key is None:
            starts = self.offsets()[:: self._stride].tolist() if self._stride else [0] * (len(self._keys) + 1)
            self._offset_per_key = starts
        return self._offset_per_key

    def index(self, key: str) -> int:
        if key not in self._index:
            raise KeyError(f"The batch has no feature {key!r}; it has {', '.join(self._keys)}.")
        return self._index[key]

    def __getitem__(self, key: str) -> JaggedTensor:
        index, weights = self.index(key), self.weights_or_none()
        start, end = self.offset_per_key()[index : index + 2]
        offsets = self.offsets()[index * self._stride : (index + 1) * self._stride + 1] - start
        return JaggedTensor(self.values()[start:end], None if weights is None else weights[start:end], offsets=offsets)

    def to_dict(self) -> dict[str, JaggedTensor]:
        return {key: self[key] for key in self._keys}

    def permute(self, indices: Sequence[int]) -> "KeyedJaggedTensor":
        """The keys at `indices`, in that order."""
        keys = [self._keys[index] for index in indices]
        return self._join(keys, [self[key] for key in keys])

    def to(self, device: Device, non_blocking: bool = False) -> "KeyedJaggedTensor":
        lists = self._lists.to(device, non_blocking)
        moved = KeyedJaggedTensor(self._keys, lists.values(), lists.weights_or_none(), offsets=lists.offsets())
        moved._offset_per_key = self.offset_per_key() if self.values().is_cpu else self._offset_per_key
        return moved

    @classmethod
    def _join(cls, keys: list[str], parts: list[JaggedTensor]) -> "KeyedJaggedTensor":
        sizes = {key: len(part.lengths()) for key, part in zip(keys, parts, strict=True)}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"Every key needs the same number of lists; got {sizes}.")
        weighted = any(part.weights_or_none() is not None for part in parts)
        return cls(
            keys,
            values=torch.cat([part.values() for part in parts]),
            weights=torch.cat([part.weights() for part in parts]) if weighted else None,
            lengths=torch.cat([part.lengths() for part in parts]),
        )


class KeyedTensor:
    """Pooled features side by side: `values()` is [batch, sum of dims], and `[key]` is that key's columns."""

    def __init__(self, keys: Sequence[str], length_per_key: Sequence[int], values: Tensor) -> None:
        self._keys, self._length_per_key, self._values = list(keys), list(length_per_key), values

    def keys(self) -> list[str]:
        return self._keys

    def length_per_key(self) -> list[int]:
        return self._length_per_key

    def offset_per_key(self) -> list[int]:
        return [0, *accumulate(self._length_per_key)]

    def values(self) -> Tensor:
        return self._values

    def to_dict(self) -> dict[str, Tensor]:
        return dict(zip(self._keys, self._values.split(self._length_per_key, dim=1), strict=True))

    def __getitem__(self, key: str) -> Tensor:
        return self.to_dict()[key]

"""A batch, or a table: named tensors that share their first dimension."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def _as_tensor(column: Any) -> Tensor:
    """Integers become int64, floats float32, and lists of lists are zero-padded on the right."""
    if isinstance(column, Tensor):
        return column
    cells = column if isinstance(column, list | tuple) else np.asarray(column)
    is_flat_array = isinstance(cells, np.ndarray) and cells.dtype != object
    if not is_flat_array and len(cells) and np.ndim(cells[0]):
        rows = [_as_tensor(cell) for cell in cells]
        dtype = next((row.dtype for row in rows if len(row)), torch.int64)  # an empty list has no type of its own
        return pad_sequence([row.to(dtype) for row in rows], batch_first=True)
    tensor = torch.tensor(np.ascontiguousarray(cells))
    return tensor.float() if tensor.is_floating_point() else tensor.long()


class Interaction:
    """Built from a mapping or a DataFrame. `x["name"]` and `x.name` give a column; any other index gives rows."""

    def __init__(self, interaction: Mapping[str, Any] | Any) -> None:
        self.interaction: dict[str, Tensor] = {
            name: column if type(column) is Tensor else _as_tensor(column) for name, column in interaction.items()
        }

    @property
    def length(self) -> int:
        return max((column.shape[0] if column.dim() else 1 for column in self.interaction.values()), default=0)

    @property
    def columns(self) -> list[str]:
        return list(self.interaction)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[str]:
        return iter(self.interaction)

    def __contains__(self, name: object) -> bool:
        return name in self.interaction

    def __getattr__(self, name: str) -> Tensor:
        try:
            return self.__dict__["interaction"][name]
        except KeyError:
            raise AttributeError(f"'Interaction' object has no attribute or column '{name}'") from None

    @overload
    def __getitem__(self, index: str) -> Tensor: ...
    @overload
    def __getitem__(self, index: int | slice | Tensor | np.ndarray | list[int]) -> Interaction: ...
    def __getitem__(self, index: Any) -> Tensor | Interaction:
        if isinstance(index, str):
            return self.interaction[index]
        return self._map(lambda column: column[index])

    def __setitem__(self, name: str, column: Any) -> None:
        if not isinstance(name, str):
            raise KeyError(f"A column's name is a str, not {type(name).__name__}")
        self.interaction[name] = _as_tensor(column)

    def __delitem__(self, name: str) -> None:
        del self.interaction[name]

    def __repr__(self) -> str:
        lines = [f"    {name}, {tuple(c.shape)}, {c.device}, {c.dtype}" for name, c in self.interaction.items()]
        return "\n".join([f"Interaction of {self.length} rows", *lines])

    def _map(self, function: Callable[[Tensor], Tensor]) -> Interaction:
        return type(self)({name: function(column) for name, column in self.interaction.items()})

    def to(self, device: torch.device | str, selected_field: str | Iterable[str] | None = None) -> Interaction:
        """A copy with every column, or only the selected ones, on `device`."""
        if selected_field is None:
            return self._map(lambda column: column.to(device))
        selected = {selected_field} if isinstance(selected_field, str) else set(selected_field)
        return Interaction({name: c.to(device) if name in selected else c for name, c in self.interaction.items()})

    def cpu(self) -> Interaction:
        return self.to("cpu")

    def numpy(self) -> dict[str, np.ndarray]:
        return {name: column.numpy(force=True) for name, column in self.interaction.items()}

    def repeat(self, sizes: int) -> Interaction:
        """All rows, `sizes` times over: a b -> a b a b."""
        return self._map(lambda column: column.repeat(sizes, *[1] * (column.dim() - 1)))

    def repeat_interleave(self, repeats: int | Tensor, dim: int = 0) -> Interaction:
        """Each row `repeats` times: a b -> a a b b."""
        return self._map(lambda column: column.repeat_interleave(repeats, dim=dim))

    def update(self, new_inter: Interaction) -> None:
        self.interaction.update(new_inter.interaction)

    def drop(self, column: str) -> None:
        if column not in self.interaction:
            raise ValueError(f"There is no column '{column}' among {self.columns}")
        del self.interaction[column]

    def add_prefix(self, prefix: str) -> None:
        self.interaction = {prefix + name: column for name, column in self.interaction.items()}

    def shuffle(self) -> None:
        """Reorder the rows in place, drawing from torch's global generator."""
        self.interaction = self[torch.randperm(self.length)].interaction

    def sort(self, by: str | Sequence[str], ascending: bool | Sequence[bool] = True) -> None:
        """Sort the rows in place, stably; the first of `by` is the main key."""
        names = [by] if isinstance(by, str) else list(by)
        directions = [ascending] * len(names) if isinstance(ascending, bool) else list(ascending)
        if len(directions) != len(names) or not set(names) <= set(self.interaction):
            raise ValueError(f"Cannot sort by {names} with ascending={ascending}: the columns are {self.columns}")
        for name, rising in zip(reversed(names), reversed(directions), strict=True):
            self.interaction = self[self[name].argsort(stable=True, descending=not rising)].interaction


class WholeBatch(Interaction):
    """A training batch that every rank of a job has in full, and not a slice of."""


def cat_interactions(interactions: Sequence[Interaction]) -> Interaction:
    """The rows of several Interactions with the same columns, one after another."""
    if not interactions or any(set(other) != set(interactions[0]) for other in interactions):
        raise ValueError("cat_interactions needs one or more Interactions with the same columns")
    return Interaction({name: torch.cat([part[name] for part in interactions]) for name in interactions[0]})

"""A read, as tables that are not dense turn it into a read of plain rows."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Spans = list[tuple[int, int]]  # the runs of a read's ids that go to one table


@dataclass
class Request:
    """Each table names a source of rows, a dense table or a tensor, and says at which of its rows each id is."""

    ids: Tensor
    places: Tensor
    sources: dict[Any, Any] = field(default_factory=dict)
    kept: Tensor | None = None  # 0 for the ids that read as zeros and take no gradient, otherwise 1

    def take(self, spans: Spans, of_places: bool = False) -> Tensor:
        parts = [(self.places if of_places else self.ids)[start:end] for start, end in spans]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def place(self, spans: Spans, places: Tensor) -> None:
        _spread(self.places, spans, places)

    def blank(self, spans: Spans, is_blank: Tensor) -> None:
        if self.kept is None:
            self.kept = torch.ones_like(self.ids, dtype=torch.float32)
        _spread(self.kept, spans, ~is_blank)

    def on_host(self) -> "Request":
        return self if self.ids.is_cpu else Request(self.ids.cpu(), torch.empty_like(self.ids, device="cpu"))


def _spread(target: Tensor, spans: Spans, values: Tensor) -> None:
    done = 0
    for start, end in spans:
        target[start:end] = values[done : (done := done + end - start)] if len(spans) > 1 else values

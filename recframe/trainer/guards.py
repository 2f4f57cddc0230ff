"""Two ways for training to end early: a signal, and a loss that is no number."""

import math
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from recframe.config.errors import RecframeError
from recframe.data.interaction import Interaction
from recframe.model.base import AbstractRecommender
from recframe_kernels import check_faults

_GPU_STEPS_PER_CHECK = 100


class DivergedError(RecframeError):
    """The loss is NaN or infinite."""


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM only set the event, so that the step in hand can finish. A second signal acts at once."""
    asked = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def defer(*_: object) -> None:
        asked.set()
        restore()

    for number in before:
        signal.signal(number, defer)
    try:
        yield asked
    finally:
        restore()


class LossWatch:
    """Holds losses until they are read: at once on the CPU, and now and then on a GPU, where reading stalls."""

    def __init__(self, model: AbstractRecommender) -> None:
        self._model = model
        self._waiting: list[tuple[int, Tensor]] = []

    def add(self, step: int, loss: Tensor, batches: Sequence[Interaction]) -> list[float]:
        self._waiting.append((step, loss))
        if loss.is_cpu:
            return self.read(batches)
        return self.read() if len(self._waiting) >= _GPU_STEPS_PER_CHECK else []

    def read(self, batches: Sequence[Interaction] = ()) -> list[float]:
        waiting, self._waiting = self._waiting, []
        values = [loss.item() for _, loss in waiting]
        check_faults()  # a bad id that a GPU kernel has masked
        for (step, _), value in zip(waiting, values, strict=True):
            if not math.isfinite(value):
                raise DivergedError(f"The loss is {value} at step {step}: {self._cause(batches)}")
        return values

    @torch.no_grad()
    def _cause(self, batches: Sequence[Interaction]) -> str:
        for name in (name for batch in batches for name in batch if not batch[name].isfinite().all()):
            return f"the column {name} holds values that are not finite."
        advice = "Try a lower learning_rate, clip_grad_norm, or scaling large float features with normalize_field."
        weights = {name: weight.abs().max() for name, weight in self._model.named_parameters() if weight.numel()}
        if not weights:
            return advice
        name = max(weights, key=lambda name: weights[name].nan_to_num(torch.inf).item())
        state = f"reach {weights[name].item():.3g}" if weights[name].isfinite() else "are no longer finite"
        return f"the weights of {name}, the largest, {state}. {advice}"

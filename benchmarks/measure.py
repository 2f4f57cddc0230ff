"""Clocks and peak memory, the same for every side."""

import gc
import importlib
import re
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.workloads import WARM_UP_STEPS

T = TypeVar("T")


@dataclass
class Measurement:
    seconds: float
    memory_mb: float
    note: str
    quality: dict[str, float] = field(default_factory=dict)


@dataclass
class Bench:
    """Where a side finds its inputs, and how it is measured. Memory is read as the timing ends."""

    scratch: Path
    device: str
    repeats: int
    settings: dict[str, Any] = field(default_factory=dict)
    _imports_mb: float = 0.0

    def set_imports_aside(self, *deferred: str) -> None:
        """Import what the side would import as it goes, and count memory from here on."""
        for module in deferred:
            importlib.import_module(module)
        self._imports_mb = _status_mb("VmRSS")

    def now(self) -> float:
        if self.device == "cuda":
            importlib.import_module("torch").cuda.synchronize()
        return time.perf_counter()

    def result(self, seconds: float, note: str) -> Measurement:
        if self.device == "cuda":
            return Measurement(seconds, importlib.import_module("torch").cuda.max_memory_allocated() / 2**20, note)
        # Unlike ru_maxrss, VmHWM is not inherited from the parent process.
        return Measurement(seconds, _status_mb("VmHWM") - self._imports_mb, note)

    def time_calls(self, call: Callable[[], T]) -> tuple[Measurement, T]:
        """The median time of a long call after a warm-up, and what it last returned."""
        seconds = []
        for _ in range(1 + self.repeats):
            returned: list[T] = []  # frees the previous call's result, which would add to this one's peak
            gc.collect()
            start = self.now()
            returned.append(call())
            seconds.append(self.now() - start)
        return self.result(statistics.median(seconds[1:]), f"median of {self.repeats}"), returned[0]

    def time_epochs(self, train: Callable[[], object], metric: str, score: Callable[[], float]) -> Measurement:
        """The median time of an epoch after a warm-up. That one is scored too, since click models overfit after it."""
        train()
        first, stamps = score(), [self.now()]
        for _ in range(self.repeats):
            train()
            stamps.append(self.now())
        measurement = self.result(median_gap(stamps), f"median of {self.repeats}")
        measurement.quality = {f"{metric} after 1 epoch": first, f"after {1 + self.repeats}": score()}
        return measurement

    def time_steps(self, step: Callable[[T], object], batches: Iterable[T], passes: int = 1) -> Measurement:
        """The median time of a step, over some passes through the batches."""
        stamps = [self.now()]
        for batch in list(batches) * passes:
            step(batch)
            stamps.append(self.now())
        stamps = stamps[WARM_UP_STEPS:]
        return self.result(median_gap(stamps), f"median of {len(stamps) - 1} steps")

    def extrapolate(self, stamps: list[float], steps_per_epoch: int) -> Measurement:
        """An epoch's time from the clock at the end of each of its first steps. The very first is the warm-up."""
        note = f"extrapolated from the median of {len(stamps) - 1} of {steps_per_epoch} steps"
        return self.result(median_gap(stamps) * steps_per_epoch, note)


def slowest_rank(ranks: list[Measurement]) -> Measurement:
    note = f"{ranks[0].note}; the slower and the larger of {len(ranks)} ranks"
    return Measurement(max(m.seconds for m in ranks), max(m.memory_mb for m in ranks), note, ranks[0].quality)


def median_gap(stamps: list[float]) -> float:
    return statistics.median(later - earlier for earlier, later in pairwise(stamps))


def _status_mb(name: str) -> float:
    (kilobytes,) = re.findall(rf"{name}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024

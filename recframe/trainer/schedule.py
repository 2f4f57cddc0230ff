"""The learning rate as a function of the step, so that it needs no state of its own."""

import math
from typing import Any

_SHAPES = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "quadratic": lambda done: (1 - done) ** 2,
}


def rate_factor(schedule: dict[str, Any] | None, step: int, total_steps: int) -> float:
    """The share of the full rate for the step that follows `step` finished ones."""
    if schedule is None:
        return 1.0
    warmup = schedule["warmup_steps"]
    if step < warmup:
        return (step + 1) / warmup
    start = warmup if schedule["decay_start"] is None else schedule["decay_start"]
    done = (step - start) / (schedule["decay_steps"] or max(1, total_steps - start))
    final = schedule["final_ratio"]
    return final + (1 - final) * _SHAPES[schedule["decay"]](min(max(done, 0.0), 1.0))

"""Interval texts such as `[5,inf)` or `(0,1];[4,5]`."""

import re
from dataclasses import dataclass
from typing import Any

from recframe.config.errors import ConfigError

_BOUND = r"\s*([-+]?(?:inf(?:inity)?|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))\s*"
INTERVAL_PATTERN = rf"([\[(]){_BOUND},{_BOUND}([\])])"


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    includes_low: bool
    includes_high: bool

    def contains(self, values: Any) -> Any:
        above = values >= self.low if self.includes_low else values > self.low
        below = values <= self.high if self.includes_high else values < self.high
        return above & below


@dataclass(frozen=True)
class Intervals:
    """A union of intervals."""

    parts: tuple[Interval, ...]

    @property
    def lowest(self) -> float:
        """The smallest lower bound, whether or not it is included."""
        return min(part.low for part in self.parts)

    def contains(self, values: Any) -> Any:
        """For a number, an array or a tensor: which values lie in the union. NaN lies in none."""
        inside = self.parts[0].contains(values)
        for part in self.parts[1:]:
            inside = inside | part.contains(values)
        return inside


def parse_intervals(text: str) -> Intervals:
    return Intervals(tuple(_parse_interval(part) for part in text.rstrip("; ").split(";")))


def _parse_interval(text: str) -> Interval:
    match = re.fullmatch(INTERVAL_PATTERN, text.strip(), re.IGNORECASE)
    if match is None:
        raise ConfigError(f"{text!r} is not an interval; write one like [5,inf) or (0,1], and join several with ;")
    interval = Interval(_parse_bound(match[2]), _parse_bound(match[3]), match[1] == "[", match[4] == "]")
    if not (interval.low < interval.high or interval.contains(interval.low)):
        raise ConfigError(f"the interval {text.strip()} is empty")
    return interval


def _parse_bound(text: str) -> float:
    # Whole numbers stay int, so that a bound on nanosecond times keeps every bit.
    return int(text) if text.lstrip("+-").isdigit() else float(text)

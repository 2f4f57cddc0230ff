"""Errors that the user can mend. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class RecframeError(ValueError):
    """Bad input, with a message that names the cause."""


class ConfigError(RecframeError):
    """A setting is unknown, malformed, or contradicts another."""


class DataError(RecframeError):
    """A data file is missing or malformed, or does not fit the settings."""


def did_you_mean(name: str, known: Iterable[str], similarity: float = 0.7) -> str:
    """A sentence, with a leading space, that offers the known name nearest to `name`; empty if none is near."""
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), spellings, n=1, cutoff=similarity)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""

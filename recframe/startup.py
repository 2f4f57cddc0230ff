"""Keeps the garbage collector away from what torch and numba import.

They leave some hundred thousand objects that live on. Collecting among those costs a tenth of a short run.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import count

_runs = count()


@contextmanager
def older_objects_spared() -> Iterator[None]:
    """For a process's first run. Before later ones, earlier runs may have left garbage that should go."""
    spares = next(_runs) == 0 and not gc.get_freeze_count()
    if spares:
        gc.freeze()
    try:
        yield
    finally:
        if spares:
            gc.unfreeze()


def _import_uncollected(*modules: str) -> None:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        if not gc.get_freeze_count():  # these two move every object to the oldest generation, without a sweep
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


_import_uncollected("torch", "numba")

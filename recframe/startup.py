"""Imports torch and numba with the garbage collector paused.

They leave some hundred thousand objects that live on. Collecting among those costs a tenth of a short run.
"""

import gc
from importlib import import_module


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

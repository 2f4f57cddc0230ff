"""Layered sources of settings, merged into one validated, frozen `Config`. Importing this does not import torch."""

from recframe.config.config import Config
from recframe.config.settings import Settings

__all__ = ["Config", "Settings"]

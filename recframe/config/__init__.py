"""Layered sources of settings, merged into one validated, frozen `Config`."""

from recframe.config.settings import Settings

__all__ = ["Settings"]

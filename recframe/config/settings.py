"""The base of every schema."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A group of typed keys. A model declares its own in a nested subclass named `Settings`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        defer_build=True,
    )

"""Stand-ins for models of each family: a Config reads only a class's declarations."""

from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import Field

from recframe.config import Settings
from recframe.config.enums import InputType, ModelType


class Pairs:
    type = ModelType.GENERAL
    input_type = InputType.PAIRWISE

    class Settings(Settings):
        embedding_size: int = Field(64, ge=1, description="Width.")
        widths: list[int] = Field([8, 4], description="Layers.")
        activation: Literal["relu", "none"] = Field("relu", description="After each layer.")


class NextItem:
    type = ModelType.SEQUENTIAL

    class Settings(Settings):
        loss_type: Literal["CE", "BPR"] = "CE"


class Clicks:
    type = ModelType.CONTEXT
    Settings = Settings


class ClosedForm:
    type = ModelType.TRADITIONAL
    Settings = Settings


class Graph:
    type = ModelType.KNOWLEDGE
    input_type = InputType.PAIRWISE
    Settings = Settings


class NoSchema:
    type = ModelType.GENERAL
    input_type = InputType.PAIRWISE


@pytest.fixture(scope="session")
def models():
    return SimpleNamespace(**{cls.__name__: cls for cls in (Pairs, NextItem, Clicks, ClosedForm, Graph, NoSchema)})


@pytest.fixture
def write(tmp_path):
    def write(content, name="settings.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write

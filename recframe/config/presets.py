"""The property files that give a run its defaults."""

from pathlib import Path
from typing import Any

from recframe.config.bundled import PROPERTIES
from recframe.config.enums import ModelType
from recframe.config.errors import ConfigError, did_you_mean
from recframe.config.schema import FIELDS
from recframe.config.sources import Assignment, merge, read_file

_FAMILIES = {
    ModelType.GENERAL: "general",
    ModelType.TRADITIONAL: "general",
    ModelType.SEQUENTIAL: "sequential",
    ModelType.CONTEXT: "context",
    ModelType.DECISIONTREE: "context",
    ModelType.KNOWLEDGE: "knowledge",
}


def overall_defaults() -> dict[str, Any]:
    return merge(read_file(PROPERTIES / "overall.yaml"), {key: field.annotation for key, field in FIELDS.items()})


def recipe_names() -> list[str]:
    return sorted(file.stem for file in (PROPERTIES / "recipes").glob("*.yaml"))


def recipe_files(name: str) -> list[Path]:
    """The recipe `a.b` builds on the recipe `a`."""
    if name not in recipe_names():
        raise ConfigError(f"There is no recipe {name}.{did_you_mean(name, recipe_names())}")
    return [PROPERTIES / "recipes" / f"{each}.yaml" for each in dict.fromkeys([name.partition(".")[0], name])]


def read_presets(model_class: type[Any], dataset: str) -> list[Assignment]:
    """What the data set, the family and the model change in the overall defaults, lowest priority first."""
    family = _FAMILIES[model_class.type]
    models = [f"model/{base.__name__}" for base in reversed(model_class.__mro__)]  # a subclass inherits its defaults
    names = [f"dataset/{dataset}", f"family/{family}", *models, f"dataset/{dataset}.{family}"]
    files = [PROPERTIES / f"{name}.yaml" for name in names]
    return [assignment for file in files if file.is_file() for assignment in read_file(file)]

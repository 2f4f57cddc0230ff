"""The names that RecBole programs import from `utils`."""

from recframe.config.enums import EvaluatorType, FeatureSource, FeatureType, InputType, ModelType
from recframe.config.zoo import get_model
from recframe.trainer import get_trainer
from recframe.trainer.random_state import init_seed
from recframe.trainer.reporting import init_logger
from recframe.utils import case_study

__all__ = [
    "EvaluatorType",
    "FeatureSource",
    "FeatureType",
    "InputType",
    "ModelType",
    "case_study",
    "get_model",
    "get_trainer",
    "init_logger",
    "init_seed",
]

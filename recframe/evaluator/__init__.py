"""Scoring, the collector of `rec.*` structs, and metrics."""

from recframe.evaluator import metrics
from recframe.evaluator.base_metric import AbstractMetric, LossMetric, TopkMetric, register_metric
from recframe.evaluator.collector import Collector, DataStruct
from recframe.evaluator.evaluator import Evaluator

__all__ = [
    "AbstractMetric",
    "Collector",
    "DataStruct",
    "Evaluator",
    "LossMetric",
    "TopkMetric",
    "metrics",
    "register_metric",
]

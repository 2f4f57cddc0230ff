"""What a metric is, and the register of them."""

from typing import Any, ClassVar, TypeVar

import numpy as np

from recframe.config import Config
from recframe.config.enums import EvaluatorType
from recframe.config.errors import ConfigError, did_you_mean
from recframe.evaluator.collector import STRUCTS, DataStruct


class AbstractMetric:
    """Says which structs it needs, and turns them into named numbers."""

    metric_type: ClassVar[EvaluatorType]
    metric_need: ClassVar[list[str]]
    smaller: ClassVar[bool] = False  # whether less is better

    def __init__(self, config: Config) -> None:
        self.decimal_place, self.topk = config["metric_decimal_place"], config["topk"]
        self.name = type(self).__name__.lower()

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        raise NotImplementedError


class TopkMetric(AbstractMetric):
    """A mean over queries. A subclass gives `metric_info`."""

    metric_type = EvaluatorType.RANKING
    metric_need = ["rec.topk"]

    def used_info(self, dataobject: DataStruct) -> tuple[np.ndarray, np.ndarray]:
        """Whether each rank is a hit, [queries, largest k], and each query's number of positives."""
        topk = dataobject["rec.topk"].numpy()
        return topk[:, :-1].astype(bool), topk[:, -1]

    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        """The metric of each query at each k from 1 on, [queries, largest k]."""
        raise NotImplementedError

    def topk_result(self, metric: str, value: np.ndarray) -> dict[str, float]:
        return {f"{metric}@{k}": round(float(value[:, k - 1].mean()), self.decimal_place) for k in self.topk}

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        return self.topk_result(self.name, self.metric_info(*self.used_info(dataobject)))


class LossMetric(AbstractMetric):
    """Compares scores with labels. A subclass gives `metric_info`."""

    metric_type = EvaluatorType.VALUE
    metric_need = ["rec.score", "data.label"]

    def used_info(self, dataobject: DataStruct) -> tuple[np.ndarray, np.ndarray]:
        return dataobject["rec.score"].double().numpy(), dataobject["data.label"].double().numpy()

    def metric_info(self, preds: np.ndarray, trues: np.ndarray) -> Any:
        raise NotImplementedError

    def output_metric(self, metric: str, dataobject: DataStruct) -> dict[str, float]:
        return {metric: round(float(self.metric_info(*self.used_info(dataobject))), self.decimal_place)}

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        return self.output_metric(self.name, dataobject)


Metric = TypeVar("Metric", bound=type[AbstractMetric])
_METRICS: dict[str, type[AbstractMetric]] = {}


def register_metric(metric: Metric) -> Metric:
    """A class decorator, after which `metrics` may name the class, in any case."""
    if unknown := set(metric.metric_need) - set(STRUCTS):
        raise ConfigError(f"{metric.__name__} needs {', '.join(unknown)}; the structs are {', '.join(STRUCTS)}.")
    _METRICS[metric.__name__.lower()] = metric
    return metric


def registered_metrics() -> list[type[AbstractMetric]]:
    return list(_METRICS.values())


def get_metric(name: str) -> type[AbstractMetric]:
    if name.lower() not in _METRICS:
        names = [metric.__name__ for metric in _METRICS.values()]
        raise ConfigError(f"There is no metric {name}.{did_you_mean(name, names)} The metrics are {', '.join(names)}.")
    return _METRICS[name.lower()]

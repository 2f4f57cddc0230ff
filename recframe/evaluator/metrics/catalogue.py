"""How the lists use the catalogue. The pad is no item, and the empty end of a short list counts for nothing."""

import numpy as np

from recframe.config import Config
from recframe.config.enums import EvaluatorType
from recframe.evaluator.base_metric import AbstractMetric, register_metric
from recframe.evaluator.collector import DataStruct


class CatalogueMetric(AbstractMetric):
    metric_type = EvaluatorType.RANKING
    metric_need = ["rec.items", "data.num_items", "data.count_items"]

    def measure(self, shown: np.ndarray, trained: np.ndarray) -> float:
        """From how often each item is in a list, and how often in the training rows."""
        raise NotImplementedError

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        lists, counts = dataobject["rec.items"].numpy(), dataobject["data.count_items"]
        trained = np.zeros(dataobject["data.num_items"])
        trained[list(counts)] = list(counts.values())
        shown = {k: np.bincount(lists[:, :k].ravel(), minlength=len(trained)) for k in self.topk}
        return {
            f"{self.name}@{k}": round(float(self.measure(shown[k][1:], trained[1:])), self.decimal_place) for k in shown
        }


@register_metric
class ItemCoverage(CatalogueMetric):
    def measure(self, shown: np.ndarray, trained: np.ndarray) -> float:
        return float(np.mean(shown > 0))


@register_metric
class AveragePopularity(CatalogueMetric):
    smaller = True

    def measure(self, shown: np.ndarray, trained: np.ndarray) -> float:
        return shown @ trained / shown.sum()


@register_metric
class ShannonEntropy(CatalogueMetric):
    def measure(self, shown: np.ndarray, trained: np.ndarray) -> float:
        shares = shown[shown > 0] / shown.sum()
        return shares @ np.log(1 / shares)


@register_metric
class GiniIndex(CatalogueMetric):
    smaller = True

    def measure(self, shown: np.ndarray, trained: np.ndarray) -> float:
        items = len(shown)
        return (2 * np.arange(1, items + 1) - items - 1) @ np.sort(shown) / (items * shown.sum())


@register_metric
class TailPercentage(CatalogueMetric):
    """The tail is the `tail_ratio` least popular of the trained items (above 1: those with at most that count), and all
    items that training never shows."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.ratio = config["tail_ratio"]

    def measure(self, shown: np.ndarray, trained: np.ndarray) -> float:
        if self.ratio > 1:
            return shown[trained <= self.ratio].sum() / shown.sum()
        known = np.count_nonzero(trained)
        tail = trained.argsort(kind="stable")[: len(trained) - known + max(int(self.ratio * known), 1)]
        return shown[tail].sum() / shown.sum()

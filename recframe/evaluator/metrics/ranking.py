"""How high the held-out items are ranked."""

import numpy as np

from recframe.config.enums import EvaluatorType
from recframe.evaluator.base_metric import AbstractMetric, TopkMetric, register_metric
from recframe.evaluator.collector import DataStruct


def _ranks(hits: np.ndarray) -> np.ndarray:
    return np.arange(1, hits.shape[1] + 1)


@register_metric
class Hit(TopkMetric):
    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        return pos_index.cumsum(1) > 0


@register_metric
class Recall(TopkMetric):
    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        return pos_index.cumsum(1) / pos_len[:, None]


@register_metric
class Precision(TopkMetric):
    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        return pos_index.cumsum(1) / _ranks(pos_index)


@register_metric
class MRR(TopkMetric):
    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        return np.maximum.accumulate(pos_index / _ranks(pos_index), axis=1)


@register_metric
class MAP(TopkMetric):
    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        ranks = _ranks(pos_index)
        return (pos_index * pos_index.cumsum(1) / ranks).cumsum(1) / np.minimum(pos_len[:, None], ranks)


@register_metric
class NDCG(TopkMetric):
    def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
        ranks = _ranks(pos_index)
        gains = 1 / np.log2(ranks + 1)
        return (pos_index * gains).cumsum(1) / gains.cumsum()[np.minimum(pos_len[:, None], ranks) - 1]


@register_metric
class GAUC(AbstractMetric):
    """Each query's AUC over its candidates, weighted by its positives. Queries with no negative are left out."""

    metric_type = EvaluatorType.RANKING
    metric_need = ["rec.meanrank"]

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        table = dataobject["rec.meanrank"].numpy()
        rank_sum, candidates, positives = table[table[:, 1] > table[:, 2]].T
        ordered_pairs = (candidates + 1) * positives - positives * (positives + 1) / 2 - rank_sum
        value = (ordered_pairs / (candidates - positives)).sum() / positives.sum() if len(positives) else np.nan
        return {self.name: round(float(value), self.decimal_place)}

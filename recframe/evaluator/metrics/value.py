"""How well the scores fit the labels."""

import numpy as np

from recframe.config.errors import DataError
from recframe.evaluator.base_metric import LossMetric, register_metric


@register_metric
class AUC(LossMetric):
    """The chance that a row labelled 1 scores above another row. A tie counts a half; one class alone gives NaN."""

    def metric_info(self, preds: np.ndarray, trues: np.ndarray) -> float:
        positives, negatives = np.sort(preds[trues == 1]), np.sort(preds[trues != 1])
        if not (len(positives) and len(negatives)):
            return np.nan
        beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
        return beaten.mean() / 2 / len(negatives)


@register_metric
class LogLoss(LossMetric):
    smaller = True

    def metric_info(self, preds: np.ndarray, trues: np.ndarray) -> float:
        if trues.min() < 0 or trues.max() > 1:
            raise DataError(f"LogLoss needs labels from 0 to 1, not {trues.min():g} to {trues.max():g}; set threshold.")
        preds = preds.clip(1e-15, 1 - 1e-15)
        return -np.mean(trues * np.log(preds) + (1 - trues) * np.log1p(-preds))


@register_metric
class MAE(LossMetric):
    smaller = True

    def metric_info(self, preds: np.ndarray, trues: np.ndarray) -> float:
        return np.abs(preds - trues).mean()


@register_metric
class RMSE(LossMetric):
    smaller = True

    def metric_info(self, preds: np.ndarray, trues: np.ndarray) -> float:
        return np.sqrt(np.square(preds - trues).mean())

"""The built-in metrics."""

from recframe.evaluator.metrics.catalogue import (
    AveragePopularity,
    GiniIndex,
    ItemCoverage,
    ShannonEntropy,
    TailPercentage,
)
from recframe.evaluator.metrics.ranking import GAUC, MAP, MRR, NDCG, Hit, Precision, Recall
from recframe.evaluator.metrics.value import AUC, MAE, RMSE, LogLoss

__all__ = [
    "AUC",
    "GAUC",
    "MAE",
    "MAP",
    "MRR",
    "NDCG",
    "RMSE",
    "AveragePopularity",
    "GiniIndex",
    "Hit",
    "ItemCoverage",
    "LogLoss",
    "Precision",
    "Recall",
    "ShannonEntropy",
    "TailPercentage",
]

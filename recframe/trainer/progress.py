"""How far a run has come."""

import math
from dataclasses import dataclass


@dataclass
class Progress:
    epoch: int = 0  # finished epochs
    batch: int = 0  # batches used of the current epoch
    step: int = 0  # optimizer steps taken
    epoch_loss: float = 0.0  # the sum over the current epoch's steps
    validated_step: int | None = None
    best_score: float | None = None
    best_result: dict[str, float] | None = None
    stale: int = 0  # validations since the best one

    def record(self, score: float, result: dict[str, float], bigger_is_better: bool) -> bool:
        """Count a validation, and say whether it is the new best. A tie is, as in RecBole."""
        best, self.validated_step = self.best_score, self.step
        is_best = best is None or math.isnan(best) or (score >= best if bigger_is_better else score <= best)
        if is_best:
            self.best_score, self.best_result = score, result
        self.stale = 0 if is_best else self.stale + 1
        return is_best

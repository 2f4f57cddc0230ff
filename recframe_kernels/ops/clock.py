"""The step count and settings that kernels read, and the sums from which Adam catches up a row.

Dense Adam moves every row at every step, also a row with no gradient. For the steps j = 1..k that a row sat out after
step t, with s_j = lr(t+j) * beta1^j / (1 - beta1^(t+j)) and r_j = sqrt(1 - beta2^(t+j)) / beta2^(j/2), it moves by

    sum_j s_j * m / (sqrt(v) / r_j + eps)  ~  a * m / (sqrt(v) * a / b + eps),   a = sum s_j,  b = sum s_j * r_j

which is exact for eps = 0. The clock keeps a and b for every t, so a row needs only the step of its last update.
AdamW multiplies the result by the product of the skipped (1 - lr * decay), and divides s_j by its first j factors.
"""

import copy
import math
from typing import Any

import numpy as np
import torch

# The buffer, all float64: a header, then one history row for each step so far.
NOW, LR, EPS, BETA1, BETA2, L2, DECAY, CORRECTION1, CORRECTION2 = range(9)
HEADER = 9
# Columns of history row t. The first three concern a row last updated at step t; the powers are beta^t.
SUM_A, SUM_B, LOG_KEPT, POWER1, POWER2 = range(5)
COLUMNS = 5

_NEGLIGIBLE = 1e-8


class Clock:
    """The time of tables that have always stepped together. It lives in one tensor, so a CUDA graph can read it."""

    def __init__(self, device: torch.device, keeps_history: bool) -> None:
        self.device = device
        self.keeps_history = keeps_history
        self.now = 0
        self._adopt(np.zeros(HEADER + COLUMNS))

    @property
    def constants(self) -> tuple[float, float, float]:
        """(beta1, beta2, eps). Rows must be settled before these change, since a catch-up assumes them constant."""
        return self.host.item(BETA1), self.host.item(BETA2), self.host.item(EPS)

    @property
    def has_closed_form(self) -> bool:
        return self.host.item(BETA1) ** 2 < self.host.item(BETA2)

    @property
    def steps_of_drift(self) -> float:
        """For how many steps after its last gradient a row still moves."""
        has_momentum = self.keeps_history and self.host[BETA1] > 0
        if self.host[L2] or self.host[DECAY] or (has_momentum and not self.has_closed_form):
            return math.inf
        return self._fading.shape[1] if has_momentum else 0

    def prepare(self, lr: float, betas: tuple[float, float], eps: float, l2: float, decay: float) -> None:
        """Publish the settings of step `now + 1`. Reads still see step `now`."""
        new_betas = betas != self.constants[:2]
        step = self.now + 1
        self.host[LR:HEADER] = lr, eps, *betas, l2, decay, 1 - betas[0] ** step, math.sqrt(1 - betas[1] ** step)
        if self.keeps_history and (new_betas or step >= len(self._history)):
            self._adopt(self.host, rows=max(len(self._history), 2 * step, 1024))
        self._publish(0, HEADER)

    def advance(self) -> None:
        """Record the prepared step as taken."""
        self.now += 1
        self.host[NOW] = self.now
        if self.keeps_history:
            self._add_skipped_step()
        self._publish(0, HEADER)

    def fork(self) -> "Clock":
        twin = copy.copy(self)
        twin._adopt(self.host.copy())
        return twin

    def dump(self) -> torch.Tensor:
        return torch.from_numpy(self.host[: HEADER + COLUMNS * (self.now + 1)].copy())

    @classmethod
    def restore(cls, dump: torch.Tensor, device: torch.device, keeps_history: bool) -> "Clock":
        clock = cls(device, keeps_history)
        clock.now = int(dump[NOW])
        clock._adopt(dump.cpu().numpy().copy())
        return clock

    def __deepcopy__(self, memo: dict[int, Any]) -> "Clock":
        return self.fork()  # a plain deep copy would part the views of the buffer

    def _add_skipped_step(self) -> None:
        now, history, window = self.now, self._history, self._fading.shape[1]
        lr, _, _, _, _, decay, correction1, correction2 = self.host[LR:HEADER].tolist()
        history[now, LOG_KEPT] = history[now - 1, LOG_KEPT] + math.log1p(-lr * decay)
        first = max(1, now - window)  # row 0 stands for untouched rows, which have no momentum
        fading = self._fading[:, window - (now - first) :]
        if decay:
            fading = fading * np.exp(history[first:now, LOG_KEPT] - history[now, LOG_KEPT])
        history[first:now, SUM_A] += fading[0] * (lr / correction1)
        history[first:now, SUM_B] += fading[1] * (lr / correction1 * correction2)
        self._publish(HEADER + first * COLUMNS, HEADER + (now + 1) * COLUMNS)

    def _adopt(self, buffer: np.ndarray, rows: int = 0) -> None:
        """Take `buffer`, grown to `rows` history rows, and derive all that follows from its betas."""
        self.host = np.pad(buffer, (0, max(0, HEADER + rows * COLUMNS - len(buffer))))
        self._history = self.host[HEADER:].reshape(-1, COLUMNS)
        betas = self.host[BETA1 : BETA2 + 1]
        self._history[:, POWER1:] = betas ** np.arange(len(self._history))[:, None]
        self._fading = np.empty((2, 0))  # the parts of s_j and s_j * r_j that depend on j alone, by falling j
        if self.has_closed_form and betas[0] > 0:
            rates = np.array([[betas[0]], [betas[0] / math.sqrt(betas[1])]])
            self._fading = rates ** np.arange(math.ceil(math.log(_NEGLIGIBLE, rates[1, 0])), 0, -1)
        self.tensor = torch.from_numpy(self.host).to(self.device)

    def _publish(self, start: int, end: int) -> None:
        if not self.tensor.is_cpu:
            self.tensor[start:end].copy_(torch.from_numpy(self.host[start:end]), non_blocking=True)

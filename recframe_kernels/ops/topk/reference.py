import torch
import torch.nn.functional as F
from torch import Tensor


def masked_topk(scores: Tensor, k: int, columns: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    scores = F.pad(scores, (0, max(0, k - scores.shape[1])), value=-torch.inf).clone()
    scores[torch.repeat_interleave(offsets.diff()), columns[int(offsets[0]) : int(offsets[-1])]] = -torch.inf
    best = scores.masked_fill(scores.isnan(), torch.inf).argsort(dim=1, descending=True, stable=True)[:, :k]
    values = scores.gather(1, best)
    return values, best.masked_fill(values == -torch.inf, -1)

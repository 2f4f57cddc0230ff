import torch
from torch import Tensor


def pairwise_dots(vectors: Tensor) -> Tensor:
    count = vectors.shape[1]
    rows, columns = torch.tril_indices(count, count, offset=-1, device=vectors.device)
    return (vectors @ vectors.mT).flatten(1)[:, rows * count + columns]

import torch
from torch import Tensor


def logits_to_gradient(logits: Tensor, targets: Tensor) -> Tensor:
    """Overwrite the logits with the gradient of each row's loss, softmax minus one-hot, and return the losses."""
    log_probabilities = logits.log_softmax(1)
    torch.exp(log_probabilities, out=logits)
    logits.scatter_(1, targets[:, None], logits.gather(1, targets[:, None]) - 1)
    return -log_probabilities.gather(1, targets[:, None])[:, 0]

"""Ways for a sample's field vectors to interact."""

from torch import Tensor, nn

from recframe.model.init import xavier_normal_initialization
from recframe.model.layers.dense import Linear
from recframe_kernels.ops.factorization import pair_products


class BaseFactorizationMachine(nn.Module):
    """The sum over pairs of fields of their product: [batch, fields, dim] -> [batch, 1], or [batch, dim] unreduced."""

    def __init__(self, reduce_sum: bool = True) -> None:
        super().__init__()
        self.reduce_sum = reduce_sum

    def forward(self, input_x: Tensor) -> Tensor:
        pairs = pair_products(input_x)
        return pairs.sum(1, keepdim=True) if self.reduce_sum else pairs


class LowRankCrossNetwork(nn.Module):
    """DCNv2's layers, x <- x0 * (U V x + b) + x."""

    def __init__(self, width: int, layers: int, rank: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(Linear(width, rank, bias=False), Linear(rank, width)) for _ in range(layers)
        )
        self.apply(xavier_normal_initialization)

    def forward(self, first: Tensor) -> Tensor:
        x = first
        for layer in self.layers:
            x = first * layer(x) + x
        return x

"""For `model.apply(...)`. Tables from `make_table` are left alone: they start as they were declared."""

from collections.abc import Callable

from torch import Tensor, nn


def xavier_normal_initialization(module: nn.Module) -> None:
    _initialize(module, nn.init.xavier_normal_)


def xavier_uniform_initialization(module: nn.Module) -> None:
    _initialize(module, nn.init.xavier_uniform_)


def normal_initialization(std: float) -> Callable[[nn.Module], None]:
    return lambda module: _initialize(module, lambda weight: nn.init.normal_(weight, std=std))


def _initialize(module: nn.Module, draw: Callable[[Tensor], Tensor]) -> None:
    if isinstance(module, nn.Embedding | nn.Linear):
        draw(module.weight)
    if isinstance(module, nn.Linear) and module.bias is not None:
        nn.init.zeros_(module.bias)

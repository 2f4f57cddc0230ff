"""The tables' optimizer and that of the other parameters, handled as one."""

from typing import Any

import torch
from torch import Tensor, nn

from recframe.config import Config
from recframe.config.errors import ConfigError
from recframe.trainer.tables import check_named_tables
from recframe.trainer.tensor_files import read_whole
from recframe_kernels import TableOptimizer
from recframe_kernels.tables.dense import tables_in

# learner -> the class in torch.optim for dense parameters. For those, which every step touches, sparse Adam is Adam.
_DENSE = {
    "adam": "Adam",
    "adamw": "AdamW",
    "sgd": "SGD",
    "adagrad": "Adagrad",
    "rmsprop": "RMSprop",
    "sparse_adam": "Adam",
}


class Optimizers:
    def __init__(self, config: Config, model: nn.Module, capturable: bool = False) -> None:
        """`capturable` keeps the dense optimizer's step count and rate on the device, as a CUDA graph needs."""
        tables = tables_in(model)
        check_named_tables(config, model)
        self.tables: TableOptimizer | None = None
        if tables:
            rate = config["table_learning_rate"]
            self.tables = TableOptimizer(
                tables,
                config["table_learner"] or config["learner"],
                lr=config["learning_rate"] if rate is None else rate,
                backend=config["embedding_backend"],
                weight_decay=config["weight_decay"],
            )
        of_tables = {id(parameter) for table in tables for parameter in table.parameters()}
        self.parameters = [parameter for parameter in model.parameters() if id(parameter) not in of_tables]
        sparse = [m.weight for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.sparse]
        dense = [parameter for parameter in self.parameters if not any(parameter is weight for weight in sparse)]
        self.dense = [_dense_optimizer(config, dense, capturable)] if dense else []
        if sparse:
            self.dense.append(_sparse_optimizer(config, sparse))
        self._all: list[torch.optim.Optimizer] = [*self.dense, *filter(None, [self.tables])]
        self._full_rates = [float(group["lr"]) for group in self.param_groups]
        self._rate_factor = 1.0

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._all for group in optimizer.param_groups]

    def set_rate_factor(self, factor: float) -> None:
        if factor != self._rate_factor:
            self._rate_factor = factor
            for group, rate in zip(self.param_groups, self._full_rates, strict=True):
                group["lr"] = group["lr"].fill_(rate * factor) if isinstance(group["lr"], Tensor) else rate * factor

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        if self.tables:
            self.tables.zero_grad()

    def grad_norm(self, norm_type: float) -> Tensor:
        """The norm of all gradients together."""
        parts = [g.coalesce().values() if g.is_sparse else g for g in self._gradients()]
        return nn.utils.get_total_norm(parts + ([self.tables.grad_norm(norm_type)] if self.tables else []), norm_type)

    def scale_grads(self, factor: Tensor) -> None:
        for gradient in self._gradients():
            gradient.mul_(factor)
        if self.tables:
            self.tables.scale_grads(factor)

    def step(self) -> None:
        for optimizer in self.dense:
            optimizer.step()
        if self.tables:
            self.tables.plain_step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._all]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        """Load the moments and step counts. The settings stay those of the config."""
        for optimizer, state in zip(self._all, states, strict=True):
            (group,), (saved,) = optimizer.param_groups, state["param_groups"]
            settings = {key: value for key, value in group.items() if key != "params"}
            state = state if optimizer is self.tables else read_whole(state)  # tables take theirs piece by piece
            optimizer.load_state_dict({**state, "param_groups": [saved | settings]})

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]


def _dense_optimizer(config: Config, parameters: list[nn.Parameter], capturable: bool) -> torch.optim.Optimizer:
    name, device = _DENSE[config["learner"]], config["device"]
    options = {"lr": config["learning_rate"], "weight_decay": config["weight_decay"]}
    can_fuse = name in ("Adam", "AdamW", "SGD") or (name == "Adagrad" and device.type == "cpu")
    if can_fuse and all(parameter.is_floating_point() for parameter in parameters):
        options["fused"] = True
    if capturable:
        options |= {"lr": torch.tensor(options["lr"], device=device)} | ({} if name == "SGD" else {"capturable": True})
    return getattr(torch.optim, name)(parameters, **options)


def _sparse_optimizer(config: Config, weights: list[Tensor]) -> torch.optim.Optimizer:
    """For a user's own `nn.Embedding(sparse=True)`."""
    name = {"sparse_adam": "SparseAdam", "sgd": "SGD", "adagrad": "Adagrad"}.get(config["learner"])
    if name is None or config["weight_decay"]:
        raise ConfigError(
            "nn.Embedding(sparse=True) needs the learner sparse_adam, sgd or adagrad, and no weight_decay."
        )
    return getattr(torch.optim, name)(weights, lr=config["learning_rate"])

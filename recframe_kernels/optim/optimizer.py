"""The optimizer of tables. It steps after backward, so accumulation, clipping and several reads a step all work."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from recframe_kernels import fbgemm
from recframe_kernels.memory import keep_freed_memory
from recframe_kernels.ops.clock import Clock
from recframe_kernels.ops.layout import Gradient, Storage
from recframe_kernels.ops.update import Rule, sum_duplicates, update
from recframe_kernels.optim import state as row_state
from recframe_kernels.sharding.whole_rows import norm_over_ranks, update_columns
from recframe_kernels.tables.dense import tables_in

logger = logging.getLogger(__name__)

_ADAM = {"betas": (0.9, 0.999), "eps": 1e-8}
# name -> (rule, the settings that it takes beside lr and weight_decay, with torch.optim's defaults)
LEARNERS: dict[str, tuple[Rule, dict[str, Any]]] = {
    "sgd": (Rule.SGD, {}),
    "adagrad": (Rule.ADAGRAD, {"eps": 1e-10, "initial_accumulator_value": 0.0}),
    "rowwise_adagrad": (Rule.ROWWISE_ADAGRAD, {"eps": 1e-8, "initial_accumulator_value": 0.0}),
    "rmsprop": (Rule.RMSPROP, {"alpha": 0.99, "eps": 1e-8}),
    "adam": (Rule.ADAM, _ADAM),
    "adamw": (Rule.ADAM, {**_ADAM, "weight_decay": 0.01}),
    "sparse_adam": (Rule.SPARSE_ADAM, _ADAM),
    "partial_rowwise_adam": (Rule.PARTIAL_ROWWISE_ADAM, _ADAM),
}


class TableOptimizer(torch.optim.Optimizer):
    """Trains every table in `tables`, a module or several, and no other parameter.

    `sgd`, `adagrad`, `rmsprop`, `adam`, `adamw` and `sparse_adam` follow their torch.optim namesakes at the cost of the
    touched rows. `weight_decay` is decoupled under `adamw`; otherwise it is an L2 term, which makes every step dense.
    As in torch.optim, a table with no gradient sits the step out. Unlike there, a step uses the gradient up, since a
    model's `zero_grad` cannot reach it.

    With sharded tables, every rank must call `step` and `grad_norm` alike. With `backend="fbgemm"`, FBGEMM reads and
    updates the tables that it can take: those of a fixed size whose dimension is a multiple of 4.
    """

    def __init__(
        self,
        tables: nn.Module | Iterable[nn.Module],
        learner: str = "adam",
        lr: float = 1e-3,
        backend: str = "recframe",
        **settings: Any,
    ) -> None:
        if learner not in LEARNERS:
            raise ValueError(f"Unknown learner {learner!r}; choose from {', '.join(LEARNERS)}.")
        self.learner = learner
        self.rule, known = LEARNERS[learner]
        defaults = {"lr": lr, "weight_decay": 0.0, **known}
        if unknown := settings.keys() - defaults.keys():
            raise TypeError(f"{learner} takes {', '.join(defaults)}, not {', '.join(sorted(unknown))}.")
        defaults |= settings
        _check_ranges(defaults)
        self.tables = tables_in(tables)
        if backend not in ("recframe", "fbgemm"):
            raise ValueError(f"Unknown backend {backend!r}; choose from recframe, fbgemm.")
        if backend == "fbgemm":
            fbgemm.check_settings(
                learner, defaults["weight_decay"], [table.storage.weight.dtype for table in self.tables]
            )
        for table in (table for table in self.tables if table.role == "cache"):
            check_fits_a_cache(table.name, learner, defaults["weight_decay"])
        devices = {table.storage.weight.device for table in self.tables}
        if len(devices) != 1:
            raise ValueError(f"TableOptimizer needs tables, all on one device; found {len(self.tables)} on {devices}.")
        super().__init__([table.storage.weight for table in self.tables], defaults)
        self._scale: Tensor | None = None
        self._exchanges = list(dict.fromkeys(table.exchange for table in self.tables if table.exchange))
        self._sharded = {table.storage for table in self.tables if table.fetcher}
        self._split_rows = {  # the dimension of tables whose row-wise state needs other ranks' columns
            table.storage: table.embedding_dim
            for table in self.tables
            if self.rule in row_state.ROWWISE and table.placement and len(table.placement.strips) > 1
        }
        keep_freed_memory()
        clock = Clock(devices.pop(), keeps_history=self.rule in row_state.WITH_HISTORY)
        self._clocks = {table.storage: clock for table in self.tables}
        for table in self.tables:
            row_state.attach(table, self.rule, clock, defaults.get("initial_accumulator_value", 0.0))
        if backend == "fbgemm":
            self._hand_to_fbgemm(defaults.get("eps", 0.0))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("A TableOptimizer has one group. Give tables with other settings an optimizer each.")
        self.param_groups.append({**self.defaults, **param_group})

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._scale = None
        for table in self.tables:
            table.zero_grad()

    def grad_norm(self, norm_type: float = 2.0) -> Tensor:
        """The norm of the tables' summed gradient, which `clip_grad_norm_` cannot see."""
        gradients = [gradient for gradient in self._gradients() if not gradient.is_empty]
        summed = zip(gradients, sum_duplicates(gradients), strict=True) if gradients else ()
        zero = self.tables[0].storage.weight.new_zeros((), dtype=torch.float32)
        whole, shards = [zero], [zero]
        for gradient, (_, rows) in summed:
            if rows.numel():
                (shards if gradient.table in self._sharded else whole).append(rows)
        if self._sharded:
            whole.append(norm_over_ranks(nn.utils.get_total_norm(shards, norm_type), norm_type))
        norm = nn.utils.get_total_norm(whole, norm_type)
        return norm if self._scale is None else norm * self._scale.abs()

    def grads_are_finite(self) -> Tensor:
        return self.grad_norm(torch.inf).isfinite()

    def scale_grads(self, factor: float | Tensor) -> None:
        """Multiply the coming step's gradient, to clip it or undo a loss scale. Call it after the last backward."""
        factor = torch.as_tensor(factor, dtype=torch.float32, device=self.tables[0].storage.weight.device)
        self._scale = factor.clone() if self._scale is None else self._scale * factor

    def send_gradients(self) -> None:
        """Start sending sharded tables' gradients after the last backward, so that other work can overlap it."""
        for exchange in self._exchanges:
            exchange.start()

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self.plain_step()
        return loss

    def plain_step(self) -> None:
        """`step` without torch.optim's hooks and profiler marks, which cost a small model a twentieth of its time."""
        if gradients := self._gradients():
            stepping = [gradient.table for gradient in gradients]
            self.prepare_step(stepping)
            self.apply_step(gradients)
            self.finish_step(stepping)

    # The three parts of step(). Only the middle one works on the device, so only it belongs in a CUDA graph.

    def prepare_step(self, stepping: list[Storage]) -> None:
        group = self.param_groups[0]
        betas = tuple(group.get("betas", (0.0, group.get("alpha", 0.0))))
        eps, decay = group.get("eps", 0.0), group["weight_decay"]
        l2, decoupled = (0.0, decay) if self.learner == "adamw" else (decay, 0.0)
        for clock in self._clocks_of(stepping):
            if clock.constants != (*betas, eps):
                for table in self.tables:
                    if table.storage.clock is clock:
                        table.settle()
            clock.prepare(float(group["lr"]), betas, eps, l2, decoupled)

    def apply_step(self, gradients: list[Gradient] | None = None) -> list[Storage]:
        """Update the tables that have a gradient, and return their storage."""
        gradients = gradients or self._gradients()
        clock = self._clocks[gradients[0].table]
        has_l2 = self.learner != "adamw" and self.param_groups[0]["weight_decay"] > 0
        if has_l2 or (self.rule == Rule.ADAM and not clock.has_closed_form):
            gradients = [gradient._replace(every_row=True) for gradient in gradients]
        update(self.rule, [gradient for gradient in gradients if gradient.table not in self._split_rows], self._scale)
        if self._split_rows:
            split = [gradient for gradient in gradients if gradient.table in self._split_rows]
            update_columns(self.rule, split, [self._split_rows[gradient.table] for gradient in split], self._scale)
        for gradient in gradients:
            gradient.table.lags = self.rule == Rule.ADAM and not gradient.every_row
        self.zero_grad()
        return [gradient.table for gradient in gradients]

    def finish_step(self, stepping: list[Storage]) -> None:
        for clock in {self._clocks[storage] for storage in stepping}:
            clock.advance()

    def state_dict(self) -> dict[str, Any]:
        group = {**self.param_groups[0], "learner": self.learner, "params": list(range(len(self.tables)))}
        return {"state": {i: row_state.dump(table) for i, table in enumerate(self.tables)}, "param_groups": [group]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the tables' own `state_dict` first, and training goes on bit for bit."""
        (group,), states = state_dict["param_groups"], state_dict["state"]
        if (group["learner"], len(states)) != (self.learner, len(self.tables)):
            raise ValueError(
                f"The state is that of {group['learner']} on {len(states)} tables, "
                f"but this is {self.learner} on {len(self.tables)}."
            )
        clocks: dict[bytes, Clock] = {}
        for i, table in enumerate(self.tables):
            old, dump = self._clocks[table.storage], states[i]["clock"][:]
            clock = clocks.setdefault(dump.cpu().numpy().tobytes(), Clock.restore(dump, old.device, old.keeps_history))
            row_state.load(table, states[i], clock)
            self._clocks[table.storage] = clock
        self.param_groups[0].update({key: value for key, value in group.items() if key not in ("params", "learner")})

    def __getstate__(self) -> dict[str, Any]:
        ours = ("learner", "rule", "tables", "_scale", "_clocks", "_exchanges", "_sharded", "_split_rows")
        return super().__getstate__() | {name: getattr(self, name) for name in ours}

    def _hand_to_fbgemm(self, eps: float) -> None:
        held = [table for table in self.tables if len(table.block.rows)]
        left = [t for t in held if t.role or len(t.block.columns) % 4 or t.storage in self._split_rows]
        if left:
            logger.warning("FBGEMM cannot take %s, which stay on recframe's kernels.", ", ".join(t.name for t in left))
        if taken := [table.storage for table in held if table not in left]:
            fbgemm.FbgemmTables(taken, self.learner, eps)

    def _gradients(self) -> list[Gradient]:
        for exchange in self._exchanges:
            if not exchange.finish():
                exchange.start()
                exchange.finish()
        gradients = [g for t in self.tables if (g := t.exchange.received.get(t) if t.exchange else t.gradient())]
        for storage in (gradient.table for gradient in gradients):
            if storage.clock is not self._clocks[storage]:
                raise RuntimeError(f"Table {storage.name!r} now belongs to a newer TableOptimizer.")
            if storage.weight.device != self._clocks[storage].device:
                raise RuntimeError(f"Table {storage.name!r} moved to {storage.weight.device}; make its optimizer anew.")
        return gradients

    def _clocks_of(self, stepping: list[Storage]) -> list[Clock]:
        """The clocks of these tables, first parted from tables that share them but sit this step out."""
        sharers: dict[Clock, list[Storage]] = defaultdict(list)
        for storage in stepping:
            sharers[self._clocks[storage]].append(storage)
        all_clocks = list(self._clocks.values())
        for clock, storages in sharers.items():
            if len(storages) < all_clocks.count(clock):
                twin = clock.fork()
                for storage in storages:
                    storage.clock = self._clocks[storage] = twin
        return [self._clocks[storages[0]] for storages in sharers.values()]


def check_fits_a_cache(table: str, learner: str, weight_decay: float) -> None:
    if LEARNERS[learner][0] in row_state.WITH_HISTORY or weight_decay:
        raise ValueError(
            f"Table {table!r} keeps rows on the host, where no step reaches them. So it takes no weight_decay, and "
            "in place of adam, adamw and rmsprop, which change unread rows, a learner such as sparse_adam."
        )


def _check_ranges(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name in ("betas", "alpha"):
            if not all(0 <= rate < 1 for rate in (value if name == "betas" else [value])):
                raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")
        elif not value >= 0:
            raise ValueError(f"{name} must not be negative; got {value}.")

"""The dynamic table."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from recframe_kernels.ops.key_map import KeyMap, Search, Touch, search
from recframe_kernels.sharding.collectives import gather_all
from recframe_kernels.tables.base import Options, Table
from recframe_kernels.tables.dense import DenseTable
from recframe_kernels.tables.dynamic.admission import Admission
from recframe_kernels.tables.dynamic.host_store import HostStore
from recframe_kernels.tables.init import rows_of_keys
from recframe_kernels.tables.request import Request, Spans

logger = logging.getLogger(__name__)

EVICTIONS = ("lru", "lfu", "step", "score", "none")
COUNTS = ("hits", "misses", "inserted", "evicted", "overflowed")


@dataclass(frozen=True)
class Dynamic:
    """A key gets a row when training first reads it. One that has none reads as zeros, and is not trained."""

    capacity: int | None = None  # the most keys; by default `num_embeddings`
    eviction: str = "lru"  # who makes room: the last read, fewest reads, last step or `table.score` that is lowest
    admit_after: int = 1  # the reads that a key needs to get a row
    cache: int | None = None  # keep only so many rows on the device, and all on the host

    def __post_init__(self) -> None:
        sizes = (size for size in (self.capacity, self.admit_after, self.cache) if size is not None)
        if self.eviction not in EVICTIONS or min(sizes) < 1:
            raise ValueError(f"Dynamic needs positive sizes, and an eviction among {', '.join(EVICTIONS)}; got {self}.")

    def build(self, name: str, rows: int, dim: int, **options: Unpack[Options]) -> "DynamicTable":
        return DynamicTable(name, rows, dim, self, **options)


class Dump(NamedTuple):
    """To bring a copy up to date, drop `deleted` and then set `keys` to `rows`."""

    keys: Tensor
    rows: Tensor
    deleted: Tensor


class DynamicTable(Table):
    """Every rank keeps the whole map and makes the same changes to it. Only the rows are sharded."""

    kind = "dynamic"
    is_optional = False  # it adds to another table: a key may well find no room, and counts once a read on any ranks

    def __init__(self, name: str, rows: int, dim: int, chosen: Dynamic, **options: Unpack[Options]) -> None:
        super().__init__(name, rows, dim, **options)
        capacity = chosen.capacity or rows
        self.chosen, self.map = chosen, KeyMap(capacity)
        self.slots = DenseTable(
            name, 1 + min(chosen.cache or capacity, capacity), dim, **options, role="cache" if chosen.cache else "slots"
        )
        self.host = HostStore(self.slots, capacity) if chosen.cache else None
        self.admission = Admission(capacity, chosen.admit_after) if chosen.admit_after > 1 else None
        self.counts = Counter(dict.fromkeys(COUNTS, 0))  # of training; the first two count reads, the others keys
        self.time = _Time()
        self._in_dump, self._deleted = np.zeros(capacity + 1, bool), [np.empty(0, np.int64)]

    @property
    def nbytes(self) -> int:
        """At its capacity."""
        return self.map.capacity * self.embedding_dim * self.slots.storage.weight.element_size()

    def settings(self) -> str:
        extras = f", admission after {self.chosen.admit_after}" * bool(self.admission)
        extras += f", {self.chosen.cache} rows on the device" * bool(self.host)
        return f"capacity {self.map.capacity}, eviction {self.chosen.eviction}{extras}"

    def set_score(self, score: int) -> None:
        """Under the eviction `score`, what the keys of later reads get, unless they have more."""
        self.time.score = score

    def scores(self) -> dict[int, int]:
        """Each key's score. The lowest goes first, and of equal ones the lowest key."""
        return dict(self.map.entries()[:, :2].tolist())

    def prefetch(self, keys: Tensor) -> None:
        """Start moving the rows that a later batch needs to the device, as far as there is room. No result changes."""
        if self.host:
            step = self.time.coming_step(self.slots.storage.clock)
            self.host.bring(self.map.find(keys.long().cpu().flatten().contiguous().numpy()), step, must_fit=False)

    @torch.no_grad()
    def dump(self, incremental: bool = False) -> Dump:
        """Every key with its row; or what has changed since the last dump. Every rank must call it."""
        keys, _, steps = self.map.entries().T
        clock, time = self.slots.storage.clock, self.time
        is_changed = steps >= time.dumped - (clock.steps_of_drift if clock else 0) if incremental else steps >= 0
        chosen = torch.from_numpy(keys[is_changed])
        deleted = np.concatenate(self._deleted)[: None if incremental else 0]
        self._in_dump[1 : len(keys) + 1], self._deleted, time.dumped = True, [deleted[:0]], time.coming_step(clock)
        return Dump(chosen, self(chosen.to(self.device)).cpu(), torch.from_numpy(deleted))

    @classmethod
    def resolve(cls, reads: Mapping[Any, Spans], request: Request) -> None:
        host = request.on_host()
        keys, slots, learning, searches = host.ids.numpy(), host.places.numpy(), {}, []
        for table, spans in reads.items():
            dense, touch = table._modules["slots"], ()
            learning[table] = table.training and torch.is_grad_enabled() and dense.storage.weight.requires_grad
            if learning[table]:
                touch = table._begin_read(dense)
            if touch and dense.placement:
                table._learn_from_all_ranks(host.take(spans), touch)
                touch = ()
            searches += [Search(table.map, start, end, *touch) for start, end in spans]
            request.sources[table] = dense
        misses = iter(search(searches, keys, slots))
        for table, spans in reads.items():
            missed = sum(next(misses) for _ in spans)
            is_here = learning[table] and not request.sources[table].placement
            if is_here:
                table._count_reads(sum(end - start for start, end in spans), missed)
            if missed or table.host:
                table._complete(spans, host, request, learning[table], is_here and missed > 0)
            if host is not request:
                request.place(spans, host.take(spans, of_places=True))

    def _begin_read(self, dense: DenseTable) -> tuple[Touch, int, int]:
        """How a read in training marks its keys."""
        time, eviction = self.time, self.chosen.eviction
        time.advance(dense.storage.clock)
        score = time.score if eviction == "score" else time.step if eviction == "step" else time.tick
        time.touch = Touch.COUNT if eviction == "lfu" else Touch.RAISE, score, time.step
        return time.touch

    def _count_reads(self, reads: int, missed: int) -> None:
        self.counts["hits"] += reads - missed
        self.counts["misses"] += missed

    def _complete(self, spans: Spans, host: Request, request: Request, is_learning: bool, admits: bool) -> None:
        """The slow part of a read: new keys, keys with no row, and rows on the host."""
        keys, slots = host.take(spans).numpy(), host.take(spans, of_places=True).numpy()
        if admits:
            is_missing = slots == 0
            self._admit(*np.unique(keys[is_missing], return_counts=True))
            slots[is_missing] = self.map.find(keys[is_missing])
        if not slots.all():
            request.blank(spans, torch.from_numpy(slots == 0))
        if self.host and is_learning:
            slots = self.host.bring(slots, self.time.step)
        elif self.host:
            distinct, slots = np.unique(slots, return_inverse=True)
            request.sources[self] = self.host.rows(distinct)
        host.place(spans, torch.from_numpy(slots))

    def _learn_from_all_ranks(self, own: Tensor, touch: tuple[Any, ...]) -> None:
        gathered = gather_all(torch.stack(own.unique(return_counts=True), 1).to(self.device)).cpu().numpy()
        keys, which = np.unique(gathered[:, 0], return_inverse=True)
        counts, slots = np.bincount(which, gathered[:, 1], len(keys)).astype(np.int64), np.empty_like(keys)
        counts = counts.clip(max=1) if self.is_optional else counts
        search([Search(self.map, 0, len(keys), *touch)], keys, slots, counts)
        self._count_reads(int(counts.sum()), int(counts[slots == 0].sum()))
        if not slots.all():
            self._admit(keys[slots == 0], counts[slots == 0])

    def _admit(self, keys: np.ndarray, counts: np.ndarray) -> None:
        """Give rows to distinct, ascending keys. Where there is not room for all, the most read go first."""
        if self.admission:
            is_admitted = self.admission.admits(keys, counts, self.time.tick)
            keys, counts = keys[is_admitted], counts[is_admitted]
        order, (touch, score, step) = np.argsort(-counts, kind="stable"), self.time.touch
        keys, scores = keys[order], counts[order] if touch == Touch.COUNT else np.full(len(keys), score)
        slots, replaced = self.map.insert(keys, scores, step, evicts=self.chosen.eviction != "none")
        keys, overflowed, slots = keys[slots != 0], int((slots == 0).sum()), slots[slots != 0]
        if overflowed and not self.is_optional and not self.counts["overflowed"]:
            logger.warning("Table %r has no room for %d keys of a step, which read as zeros.", self.name, overflowed)
        self.counts.update(inserted=len(keys), evicted=len(replaced), overflowed=overflowed)
        if len(deleted := replaced[self._in_dump[slots[len(slots) - len(replaced) :]]]):
            self._deleted.append(deleted)
        self._in_dump[slots] = False
        rows = rows_of_keys(keys, self.embedding_dim, self.init, self.slots.seed)
        if self.host:
            self.host.start(slots, rows)
        else:
            self.slots.reserve(self.map.size + 1)
            self.slots.start_rows(torch.from_numpy(slots), rows)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        time = self.time
        arrays = {
            "entries": np.column_stack([self.map.entries(), self._in_dump[1 : self.map.size + 1]]),
            "waiting": self.admission.state() if self.admission else np.empty((0, 4), np.int64),
            "deleted": np.concatenate(self._deleted),
            "counters": np.array(
                [time.tick, time.step, time.score, time.dumped, self.slots.seed, *map(self.counts.get, COUNTS)]
            ),
        }
        state = {name: torch.from_numpy(array) for name, array in arrays.items()}
        state |= self.host.state(self.map.size) if self.host else {}
        destination.update({prefix + name: tensor for name, tensor in state.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        own = [key for key in state_dict if key.startswith(prefix) and "." not in key.removeprefix(prefix)]
        state = {key.removeprefix(prefix): state_dict[key][:].cpu() for key in own}
        if "entries" not in state or ("cached_slots" in state) != bool(self.host):
            raise ValueError(
                f"Table {self.name!r} was not saved as a dynamic table with{'out' * (not self.host)} a cache."
            )
        if len(entries := state["entries"].numpy()) > self.map.capacity:
            raise ValueError(f"Table {self.name!r} was saved with {len(entries)} keys, above its {self.settings()}.")
        self.map.restore(entries[:, :3])
        self._in_dump[:], self._deleted = False, [state["deleted"].numpy().copy()]
        self._in_dump[1 : len(entries) + 1] = entries[:, 3]
        counters = state["counters"].tolist()
        self.time, self.slots.seed = _Time(*counters[:4]), counters[4]
        self.counts = Counter(dict(zip(COUNTS, counters[5:], strict=True)))
        if self.admission:
            self.admission.restore(state["waiting"].numpy())
        if self.host:
            self.host.restore(state)
        else:
            self.slots.reserve(len(entries) + 1)


@dataclass
class _Time:
    tick: int = 0  # reads in training
    step: int = 0  # optimizer steps with such a read; keys stamped with this one still await their update
    score: int = 0
    dumped: int = 0  # the first step that the last dump does not cover
    seen: Any = None  # the optimizer's time at the last read
    touch: Any = None

    def coming_step(self, clock: Any) -> int:
        return self.step + (clock is None or self.seen != clock.now)

    def advance(self, clock: Any) -> None:
        self.tick, self.step, self.seen = self.tick + 1, self.coming_step(clock), clock and clock.now

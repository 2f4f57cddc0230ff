import gc
import random
import tracemalloc
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from recframe.testing import ranks
from recframe_kernels import Dynamic, Normal, TableOptimizer, shard

EXTREMES = [0, -1, -2, -3, -4, 2**63 - 1, -(2**63)]


def dynamic(capacity, learner="sgd", lr=1.0, **settings):
    table = Dynamic(**settings).build("t", capacity, 4, seed=0, init=Normal(1))
    return table, TableOptimizer(table, learner, lr)


def first_row(key):
    return dynamic(1)[0](torch.tensor([key]))[0].detach()


def step(table, optimizer, keys):
    rows = table(torch.as_tensor(keys))
    rows.sum().backward()
    optimizer.step()
    return rows.detach()


class Dictionary:
    """What a dynamic table under Adagrad should do, key by key."""

    def __init__(self, capacity, eviction):
        self.capacity, self.eviction, self.score = capacity, eviction, 0
        self.rows, self.squares, self.scores, self.gradients = {}, {}, {}, Counter()
        self.tick = self.step = 0

    def read(self, keys):
        self.tick, self.step = self.tick + 1, self.step + (not self.gradients)
        counts, now = Counter(keys), {"step": self.step, "score": self.score}.get(self.eviction, self.tick)
        in_use = self.gradients.keys() | counts.keys()
        for key in sorted(counts, key=lambda key: (key not in self.rows, -counts[key], key)):
            if key not in self.rows and len(self.rows) == self.capacity:
                free = [(score, other) for other, score in self.scores.items() if other not in in_use]
                if self.eviction == "none" or not free:
                    continue
                for held in (self.rows, self.squares, self.scores):
                    del held[min(free)[1]]
            if key not in self.rows:
                self.rows[key], self.squares[key], self.scores[key] = first_row(key), 0, 0
            self.scores[key] = self.scores[key] + counts[key] if self.eviction == "lfu" else max(now, self.scores[key])
            self.gradients[key] += counts[key]
        return self.peek(keys)

    def peek(self, keys):
        return torch.stack([self.rows.get(key, torch.zeros(4)) for key in keys])

    def update(self):
        for key, gradient in self.gradients.items():
            self.squares[key] += gradient**2
            self.rows[key] = self.rows[key] - gradient / self.squares[key] ** 0.5
        self.gradients.clear()


@pytest.mark.parametrize("cache", [None, 18])
@pytest.mark.parametrize("eviction", ["lru", "lfu", "step", "score", "none"])
def test_it_agrees_with_a_dictionary_under_random_operations(eviction, cache):
    draw, capacity = random.Random(eviction), 40 if cache else 12
    universe = EXTREMES + [draw.getrandbits(64) - 2**63 for _ in range(90)]
    table, optimizer = dynamic(capacity, "adagrad", eviction=eviction, cache=cache)
    model, copy = Dictionary(capacity, eviction), {}

    def some_keys():
        return [universe[int(len(universe) ** draw.random()) - 1] for _ in range(draw.randint(1, 9))]

    for _ in range(200):
        table.set_score(score := draw.randrange(20))
        model.score = score
        for _ in range(draw.randint(1, 2)):
            rows = table(torch.tensor(keys := some_keys()))
            assert_close(rows, model.read(keys))
            rows.sum().backward()
        table.prefetch(torch.tensor(some_keys()))
        optimizer.step()
        model.update()
        assert table.scores() == model.scores
        match draw.choice(["evaluate", "reload", "dump", None]):
            case "evaluate":
                assert_close(table.eval()(torch.tensor(universe)), model.peek(universe))
                table.train()
            case "reload":
                states = table.state_dict(), optimizer.state_dict()
                table, optimizer = dynamic(capacity, "adagrad", eviction=eviction, cache=cache)
                table.load_state_dict(states[0])
                optimizer.load_state_dict(states[1])
            case "dump":
                keys, rows, deleted = table.dump(incremental=True)
                for key in deleted.tolist():
                    del copy[key]
                copy |= zip(keys.tolist(), rows, strict=True)
                assert_close(copy, model.rows)
    assert (table.counts["evicted"] > 0) == (eviction != "none") and table.counts["hits"] > 0


def test_lfu_counts_reads_and_sums_them_over_ranks():
    def on_rank():
        table = shard(Dynamic(eviction="lfu").build("t", 8, 4), "row_wise")
        TableOptimizer(table, "sgd")
        table(torch.tensor([[7, 7], [7, -9]][torch.distributed.get_rank()]))
        return table.scores()

    assert ranks(2).run(on_rank) == [{7: 3, -9: 1}] * 2


@pytest.mark.parametrize("learner", ["adam", "adamw", "rmsprop", "partial_rowwise_adam"])
def test_a_key_in_an_evicted_ones_slot_starts_fresh(learner):
    results = []
    for capacity in (1, 2):
        table, optimizer = dynamic(capacity, learner, 0.1, eviction="lfu")
        for keys in ([1, 1, 1], [1], [1], [2], [2]):
            step(table, optimizer, keys)
        results.append((table(torch.tensor([2])).detach(), table.scores()[2]))
    assert_close(*results, rtol=0, atol=0)
    assert results[0][1] == 3


def test_overflow_is_counted_and_told_and_no_key_is_reserved(caplog):
    table, optimizer = dynamic(128)
    keys = EXTREMES + EXTREMES + list(range(1, 123))
    rows = step(table, optimizer, keys)
    assert table.counts["overflowed"] == 1 and "no room for 1 keys" in caplog.text
    assert (
        len(rows.unique(dim=0)) == 129 and (rows.norm(dim=1) == 0).sum() == 1 and set(EXTREMES) <= table.scores().keys()
    )
    assert_close(table.eval()(torch.tensor(keys)), (rows - torch.tensor([2] * 14 + [1] * 122)[:, None]) * (rows != 0))


def test_a_key_is_admitted_at_its_nth_read_and_evaluation_counts_none():
    table, optimizer = dynamic(8, admit_after=3)
    assert not step(table, optimizer, [1, 2, 2]).any()
    with torch.no_grad():
        assert not table(torch.tensor([1, 1, 1, 3])).any()
    assert step(table, optimizer, [1, 2, 3, 3, 3]).any(1).tolist() == [False, True, True, True, True]
    assert table.scores().keys() == {2, 3}


@pytest.mark.parametrize(("learner", "expected"), [("sgd", [3]), ("adam", [2, 3]), ("adamw", [1, 2, 3])])
def test_an_incremental_dump_has_the_rows_that_still_move(learner, expected):
    table, optimizer = dynamic(8, learner)
    for keys in [[1]] + [[2]] * 300:
        step(table, optimizer, keys)
    assert table.dump().keys.tolist() == [1, 2]
    step(table, optimizer, [3])
    assert table.dump(incremental=True).keys.tolist() == expected


def test_it_grows_as_needed_and_then_holds_its_memory_over_ten_times_its_capacity():
    table, optimizer = dynamic(20_000, "adam", eviction="lfu", admit_after=2)
    table.dump()
    sizes, held = [], []
    for number, keys in enumerate((torch.arange(360_000) * 0x9E3779B97F4A7C1).split(1000)):
        step(table, optimizer, keys.repeat(2)[500:] if number % 2 else keys.repeat(2))
        sizes.append(len(table.slots.weight))
        if number == 30:
            tracemalloc.start()
        if number in (100, 359):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[0] == 1024 and set(sizes[30:]) == {20_001} and table.counts["evicted"] >= 200_000
    assert held[1] - held[0] < 100_000  # 8 bytes for each key that passed would be 2 MB


def test_what_a_cache_cannot_do_is_named():
    with pytest.raises(ValueError, match="such as sparse_adam"):
        dynamic(8, "adam", cache=4)
    with pytest.raises(RuntimeError, match="more keys of 't' than the 4 of its cache"):
        step(*dynamic(8, cache=4), range(5))
    with pytest.raises(ValueError, match="saved with 5 keys, above its capacity 4"):
        table, optimizer = dynamic(8)
        step(table, optimizer, range(5))
        dynamic(4)[0].load_state_dict(table.state_dict())

"""One suite for every trainable kind. Each gives its rows again from its parts, in plain PyTorch."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.testing import assert_close

from recframe.testing import gathered, ranks
from recframe_kernels import (
    QR,
    Dynamic,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
    MixedDim,
    Normal,
    TableOptimizer,
    TensorTrain,
    shard,
    use_backend,
)
from recframe_kernels.optim.optimizer import LEARNERS
from recframe_kernels.sharding.placement import SCHEMES
from recframe_kernels.tables.dense import tables_in

ROWS, DIM, POOLINGS = 500, 12, ["sum", "mean", "weighted", "none"]


def batch_of(step, pooling="sum", rank=None):
    """(ids and bags, the result's gradient). Of three ranks, the first has no sample and the second only empty bags."""
    generator = torch.Generator().manual_seed(step)
    lengths = torch.randint(5, (16,), generator=generator) * (torch.arange(16) >= 4)
    ids = (ROWS ** torch.rand(int(lengths.sum()), generator=generator)).long() - 1
    weights = torch.rand(len(ids), generator=generator) if pooling == "weighted" else None
    gradient = torch.randn(len(ids) if pooling == "none" else 16, DIM, generator=generator)
    if rank is not None:
        bags, own = [slice(0), slice(4), slice(4, None)][rank], slice(None if rank == 2 else 0)
        lengths, ids, weights = lengths[bags], ids[own], None if weights is None else weights[own]
        gradient = gradient[own if pooling == "none" else bags]
    return KeyedJaggedTensor(["t"], ids, weights, lengths), gradient


def collection(kind, pooling="sum"):
    common = {"name": "t", "num_embeddings": ROWS, "embedding_dim": DIM, "kind": kind, "seed": 3, "init": Normal(0.3)}
    if pooling == "none":
        return EmbeddingCollection([EmbeddingConfig(**common)])
    return EmbeddingBagCollection([EmbeddingBagConfig(**common, pooling="mean" if pooling == "mean" else "sum")])


def table_of(tables):
    return next(tables.children())["t"]


def result_of(tables, batch):
    result = tables(batch)["t"]
    return result if torch.is_tensor(result) else result.values()


def train(tables, optimizer, pooling, steps, rank=None):
    for step in steps:
        for micro_batch in (step, 50 + step):
            batch, gradient = batch_of(micro_batch, pooling, rank)
            result_of(tables, batch).backward(gradient)
        optimizer.step()
    with torch.no_grad():
        return table_of(tables).rows()


def run(kind, pooling, learner, sharding=None, steps=range(3), state=None):
    tables = collection(kind, pooling)
    optimizer = TableOptimizer(shard(tables, sharding, average_gradients=False) if sharding else tables, learner, 0.01)
    if state:
        tables.load_state_dict(state[0])
        optimizer.load_state_dict(state[1])
    rows = train(tables, optimizer, pooling, steps, dist.get_rank() if sharding else None)
    saved = optimizer.state_dict()
    saved["state"] = {i: gathered(each | {"step": torch.tensor(each["step"])}) for i, each in saved["state"].items()}
    return rows, (gathered(tables.state_dict()), saved)


class Suite:
    kind = None

    def whole(self, table, *parts):
        """The table as a matrix, from the weights of the dense tables inside it."""
        raise NotImplementedError

    def prepared(self, pooling):
        tables = collection(self.kind, pooling)
        assert table_of(tables).is_dense == (self.kind is None)
        return tables

    @pytest.mark.parametrize("pooling", POOLINGS)
    @pytest.mark.parametrize("learner", ["sgd", "adagrad", "rmsprop", "adam", "adamw"])
    def test_it_trains_as_plain_pytorch_does(self, pooling, learner):
        tables = self.prepared(pooling)
        parts = [part.weight.detach().double().requires_grad_() for part in tables_in(tables)]
        settings = {"lr": 0.01} | ({} if learner == "sgd" else {"eps": 1e-12 if "adam" in learner else 1e-6})
        plain = next(c for name, c in vars(torch.optim).items() if name.lower() == learner and isinstance(c, type))
        optimizer = plain(parts, **settings)
        for step in range(3):
            for batch, gradient in (batch_of(number, pooling) for number in (step, 50 + step)):
                rows = self.whole(table_of(tables), *parts)[batch.values()]
                if pooling != "none":
                    rows = rows * batch.weights()[:, None] if pooling == "weighted" else rows
                    rows = torch.stack([bag.sum(0) for bag in rows.split(batch.lengths().tolist())])
                    rows = rows / batch.lengths().clamp(min=1)[:, None] if pooling == "mean" else rows
                rows.backward(gradient.double())
            optimizer.step()
            optimizer.zero_grad()
        actual = train(tables, TableOptimizer(tables, learner, **settings), pooling, range(3))
        assert_close(actual, self.whole(table_of(tables), *parts).detach().float(), rtol=1e-4, atol=2e-5)

    @pytest.mark.parametrize("sharding", SCHEMES)
    def test_three_ranks_train_as_one_with_every_pooling_and_learner(self, sharding, every_pair=False):
        turn = SCHEMES.index(sharding)  # over the four shardings, each learner meets each pooling
        pairs = [(POOLINGS[(i + turn) % 4], learner) for i, learner in enumerate(LEARNERS)]
        for pooling, learner in itertools.product(POOLINGS, LEARNERS) if every_pair else pairs:
            expected = run(self.kind, pooling, learner)[0]
            for rows, _ in ranks(3).run(run, self.kind, pooling, learner, sharding):
                assert_close(rows, expected, rtol=1e-4, atol=2e-5)

    @pytest.mark.slow
    @pytest.mark.parametrize("sharding", SCHEMES)
    def test_the_whole_matrix(self, sharding):
        self.test_three_ranks_train_as_one_with_every_pooling_and_learner(sharding, every_pair=True)

    @pytest.mark.parametrize("learner", LEARNERS)
    def test_saving_and_loading_changes_no_bit(self, learner):
        (rows, state), three = run(self.kind, "mean", learner, steps=range(4)), run(self.kind, "mean", learner)[1]
        resumed, after = run(self.kind, "mean", learner, steps=[3], state=three)
        assert_close((resumed, after[0], after[1]["state"]), (rows, state[0], state[1]["state"]), rtol=0, atol=0)

    def test_state_moves_between_one_rank_and_three(self):
        state = run(self.kind, "sum", "adam", steps=[0])[1]
        state = ranks(3).run(run, self.kind, "sum", "adam", "row_wise", [1], state)[0][1]
        assert_close(run(self.kind, "sum", "adam", steps=[2], state=state)[0], run(self.kind, "sum", "adam")[0])

    def test_the_reference_back_end_agrees(self):
        with use_backend("reference"):
            expected = run(self.kind, "weighted", "sgd")[0]
        assert_close(run(self.kind, "weighted", "sgd")[0], expected)

    def test_both_reads_agree_and_a_copy_is_its_own(self):
        table = table_of(self.prepared("sum"))
        twin, before = copy.deepcopy(table), table.rows(7, 30).detach()
        assert_close(table(torch.arange(7, 30).flip(0)), before.flip(0))
        optimizer = TableOptimizer(table, "sgd", lr=1)
        table.rows().sum().backward()
        optimizer.step()
        assert torch.equal(twin.rows(7, 30), before) and not torch.equal(table.rows(7, 30), before)

    def test_rows_start_with_the_declared_variance(self):
        configs = (
            EmbeddingConfig(
                name="t", num_embeddings=4000, embedding_dim=32, kind=self.kind, seed=seed, init=Normal(0.02)
            )
            for seed in range(0, 200, 10)
        )
        rows = torch.stack([config.build().rows().detach() for config in configs])
        assert rows.square().mean().item() == pytest.approx(0.02**2, rel=0.1)

    def test_it_shares_a_batch_with_a_dense_table_and_weights_get_their_gradient(self):
        common = {"num_embeddings": ROWS, "embedding_dim": DIM, "feature_names": ["t"], "pooling": "mean"}
        tables = EmbeddingBagCollection(
            [EmbeddingBagConfig(name=name, kind=kind, **common) for name, kind in (("a", self.kind), ("b", None))]
        )
        batch, gradient = batch_of(0, "weighted")
        weights = batch.weights().requires_grad_()
        pooled = tables(batch).values()
        whole = torch.cat([table.rows().detach() for table in tables.embedding_bags.values()], 1)
        sums = F.embedding_bag(batch.values(), whole, batch.offsets()[:-1], mode="sum", per_sample_weights=weights)
        expected = sums / batch.lengths().clamp(min=1)[:, None]
        assert_close(pooled, expected)
        assert_close(*(torch.autograd.grad(each, weights, gradient.repeat(1, 2)) for each in (pooled, expected)))


class TestDense(Suite):
    def whole(self, table, weight):
        return weight


class TestTensorTrain(Suite):
    kind = TensorTrain(ranks=[3, 5])

    def whole(self, table, *cores):
        (rows, columns, ranks), product = table.shape, torch.ones(1, 1, 1, dtype=torch.float64)
        for k, core in enumerate(cores):
            core = (
                core.view(rows[k], ranks[k], columns[k], -1)
                if k < len(cores) - 1
                else core.view(rows[k], columns[k], -1, 1).transpose(1, 2)
            )
            product = torch.einsum("ijr,arbs->iajbs", product, core).flatten(0, 1).flatten(1, 2)
        return table.gain * product[:ROWS, :, 0]


class TestTwoCores(TestTensorTrain):
    kind = TensorTrain(ranks=17, cores=2)


class TestFourCores(TestTensorTrain):
    kind = TensorTrain(ranks=2, cores=4)


class TestQR(Suite):
    kind = QR()

    def whole(self, table, quotients, remainders):
        join = {"mult": torch.mul, "add": torch.add, "concat": lambda *parts: torch.cat(parts)}[self.kind.combine]
        return torch.stack([join(q, r) for q in quotients for r in remainders][:ROWS])


class TestQRSum(TestQR):
    kind = QR(7, "add")


class TestQRConcatenation(TestQR):
    kind = QR(3, "concat")


class TestMixedDim(Suite):
    kind = MixedDim(dim=3)

    def whole(self, table, narrow, projection):
        return narrow @ projection


class TestDynamic(Suite):
    kind = Dynamic()

    def prepared(self, pooling):
        table_of(tables := super().prepared(pooling)).rows()  # key k now has slot k + 1
        return tables

    def whole(self, table, slots):
        return slots[1:]


@pytest.mark.parametrize("sharding", SCHEMES)
@pytest.mark.parametrize(
    "kind",
    [
        Dynamic(30, "lru"),
        Dynamic(40, "lfu", admit_after=2),
        Dynamic(20, "step"),
        Dynamic(25, "none"),
        TensorTrain(4, cache=5),
    ],
    ids=str,
)
def test_eviction_and_admission_do_not_depend_on_the_ranks(kind, sharding):
    expected = run(kind, "mean", "adam", steps=range(8))
    rows, state = ranks(3).run(run, kind, "mean", "adam", sharding, range(8))[0]
    assert_close(rows, expected[0], rtol=1e-4, atol=2e-5)
    (key,) = (key for key in state[0] if key.endswith("entries"))
    assert torch.equal(state[0][key], expected[1][0][key]) and len(state[0][key])
    resumed = run(kind, "mean", "adam", steps=range(5, 8), state=run(kind, "mean", "adam", steps=range(5))[1])
    assert_close((resumed[0], resumed[1][0]), (expected[0], expected[1][0]), rtol=0, atol=0)

"""`shard` against plain PyTorch on the whole batch, and against one process where PyTorch has no such optimizer."""

import copy
import io

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from recframe.testing import gathered, ranks
from recframe_kernels import (
    DenseTable,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
    TableOptimizer,
    row_products,
    shard,
    uneven_reads,
    use_backend,
)
from recframe_kernels.optim.optimizer import LEARNERS
from recframe_kernels.sharding.placement import SCHEMES

MIXED = {"a": "column_wise", "b": "replicated", "c": "table_wise", "default": "row_wise"}
PLANS = pytest.mark.parametrize("sharding", [*SCHEMES, MIXED], ids=[*SCHEMES, "mixed"])
# name -> rows, dim, pooling, features. Two tables read x, and one is narrower and shorter than the group.
TABLES = {
    "a": (50, 7, "mean", ["x", "y"]),
    "b": (9, 16, "sum", ["x"]),
    "c": (2, 1, "sum", ["z"]),
    "d": (5000, 7, "mean", ["w"]),
}
LIMITS = {"x": 9, "y": 50, "z": 2, "w": 5000}


def bag_tables(**options):
    configs = [
        EmbeddingBagConfig(name=name, num_embeddings=rows, embedding_dim=dim, pooling=how, feature_names=keys, seed=dim)
        for name, (rows, dim, how, keys) in TABLES.items()
    ]
    return EmbeddingBagCollection(configs, **options)


def samples(step, count=11):
    """Each is (for each feature its ids and their weights, the gradient of its result)."""
    generator = torch.Generator().manual_seed(step)

    def bag(limit):
        length = int(torch.randint(4, (), generator=generator))
        return torch.randint(limit, (length,), generator=generator), torch.rand(length, generator=generator)

    return [
        ({k: bag(limit) for k, limit in LIMITS.items()}, torch.randn(38, generator=generator)) for _ in range(count)
    ]


def as_batch(part):
    bags = [sample[key] for key in LIMITS for sample, _ in part]
    ids, weights = (torch.cat([torch.empty(0).long(), *(bag[i] for bag in bags)]) for i in (0, 1))
    lengths = torch.tensor([len(bag[0]) for bag in bags], dtype=torch.int64)
    batch = KeyedJaggedTensor(list(LIMITS), ids, weights.float().requires_grad_(), lengths)
    return batch, torch.cat([torch.empty(0, 38), *(gradient[None] for _, gradient in part)])


def own(part, step):
    """Uneven shares, and a turn with none for each rank."""
    if not dist.is_initialized():
        return part
    takers = [rank for rank in range(dist.get_world_size()) if rank != step % (dist.get_world_size() + 1)]
    return [sample for i, sample in enumerate(part) if takers[i * i % len(takers)] == dist.get_rank()]


def train(sharding, learner, steps=range(5), state=None, clip=None, exchange=torch.float32, **settings):
    tables = bag_tables(deferred=True)
    if sharding:
        shard(tables, sharding, average_gradients=False, exchange_dtype=exchange)
    optimizer, norms = TableOptimizer(tables, learner, lr=0.05, **settings), []
    if state:
        tables.load_state_dict(state[0])
        optimizer.load_state_dict(state[1])
    for step in steps:
        for micro_batch in (samples(step), samples(100 + step, 3)):
            batch, gradient = as_batch(own(micro_batch, step))
            tables(batch).values().backward(gradient)
            if clip:
                norms.append(optimizer.grad_norm(clip))
        if clip:
            optimizer.scale_grads(1 / norms[-1])
        optimizer.step()
    saved = optimizer.state_dict()
    saved["state"] = {
        i: gathered({**state, "step": torch.tensor(state["step"])}) for i, state in saved["state"].items()
    }
    return gathered(tables.state_dict()), saved, norms


def assert_same_training(actual, expected):
    assert_close((actual[0], actual[1]["state"], actual[2]), (expected[0], expected[1]["state"], expected[2]))


def pooled_by_hand(weights, sample):
    reads = [(name, key) for name, table in TABLES.items() for key in table[3]]
    sums = [(weights[name][sample[key][0]] * sample[key][1][:, None]).sum(0) for name, key in reads]
    lengths = [max(1, len(sample[key][0])) if TABLES[name][2] == "mean" else 1 for name, key in reads]
    return torch.cat([total / length for total, length in zip(sums, lengths, strict=True)])


@PLANS
@pytest.mark.parametrize("count", [2, 3])
def test_values_and_gradients_are_plain_pytorchs(count, sharding):
    """With weights, means, empty bags, and a rank whose batch has size 0."""

    def on_rank():
        tables = shard(bag_tables(), sharding, average_gradients=False)
        optimizer, (batch, gradient) = TableOptimizer(tables, "sgd", lr=1), as_batch(own(samples(0), 0))
        before, values = gathered(tables.state_dict()), tables(batch).values()
        values.backward(gradient)
        optimizer.step()
        part = own(samples(0), 0)
        whole = {name: before[f"embedding_bags.{name}.weight"] for name in TABLES}
        for sample, _ in part:
            for _, weights in sample.values():
                weights.requires_grad_()
        for (sample, upstream), row in zip(part, values, strict=True):
            assert_close(row, expected := pooled_by_hand(whole, sample))
            expected.backward(upstream)
        of_weights = [sample[key][1].grad for key in LIMITS for sample, _ in part]
        assert_close(batch.weights().grad, torch.cat([torch.empty(0), *of_weights]))
        return gathered(tables.state_dict())

    weights = {name: table.weight.detach().requires_grad_() for name, table in bag_tables().embedding_bags.items()}
    sum(pooled_by_hand(weights, sample) @ gradient for sample, gradient in samples(0)).backward()
    for after in ranks(count).run(on_rank):
        assert_close(after, {f"embedding_bags.{name}.weight": w - w.grad for name, w in weights.items()})


def test_a_mean_is_over_the_whole_bag_and_gradients_are_averaged_as_under_ddp():
    def on_rank():
        tables = EmbeddingBagCollection(
            [EmbeddingBagConfig(name="t", num_embeddings=4, embedding_dim=1, pooling="mean")]
        )
        tables.load_state_dict({"embedding_bags.t.weight": torch.full((4, 1), 2.0)})
        optimizer = TableOptimizer(shard(tables, "row_wise"), "sgd", lr=6)
        ids, lengths = ([0, 1, 2], [3]) if dist.get_rank() else ([], [0, 0, 0, 0])
        pooled = tables(KeyedJaggedTensor(["t"], torch.tensor(ids).long(), lengths=torch.tensor(lengths)))["t"]
        pooled.sum().backward()
        optimizer.step()
        return pooled.flatten().tolist(), tables.embedding_bags["t"].weight.flatten().tolist()

    assert ranks(2).run(on_rank) == [([0, 0, 0, 0], [1, 1]), ([2], [1, 2])]


@PLANS
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_trains_as_in_one_process(learner, sharding):
    for settings in ({}, {"weight_decay": 0.1, "clip": 2.0}, {"clip": torch.inf}):
        first, *others = ranks(3).run(train, sharding, learner, **settings)
        assert_same_training(first, train(None, learner, **settings))
        for other in others:
            assert_close(other[0], first[0], rtol=0, atol=0)


@pytest.mark.parametrize("learner", ["adam", "rowwise_adagrad"])
def test_training_goes_on_under_another_plan_and_number_of_ranks(learner):
    state = None
    for step, (count, sharding) in enumerate([(2, "column_wise"), (3, "row_wise"), (2, MIXED), (3, "column_wise")]):
        state = ranks(count).run(train, sharding, learner, [step], state)[0]
    assert_same_training(train(None, learner, [4], state), train(None, learner))


def test_a_ranks_own_state_loads_again_and_no_other():
    def on_rank():
        tables = shard(bag_tables(), "row_wise")
        before, file = gathered(tables.state_dict()), io.BytesIO()
        torch.save(copy.deepcopy(tables.state_dict()), file)
        tables.embedding_bags["d"].weight.data.zero_()
        tables.load_state_dict(saved := torch.load(io.BytesIO(file.getvalue()), weights_only=False))
        assert_close(gathered(tables.state_dict()), before, rtol=0, atol=0)
        with pytest.raises(ValueError, match="another sharding"):
            shard(bag_tables(), "column_wise").load_state_dict(saved)

    ranks(2).run(on_rank)


@pytest.mark.parametrize("sharding", SCHEMES)
def test_unpooled_reads_row_ranges_and_products_merge_into_one_step(sharding):
    def step(is_sharded):
        configs = [
            EmbeddingConfig(name=name, num_embeddings=20, embedding_dim=5, seed=i) for i, name in enumerate("uv")
        ]
        tables = EmbeddingCollection(configs)
        optimizer = TableOptimizer(shard(tables, sharding) if is_sharded else tables, "adam", lr=0.1)
        u, v = tables.embeddings.values()
        for turn in range(3):
            for rank in [dist.get_rank()] if is_sharded else range(3):
                ids = torch.tensor([rank, 19, 7 + turn, rank])
                rows = tables(KeyedJaggedTensor(["u", "v"], ids, lengths=torch.tensor([1, 3])))["v"].values()
                loss = (rows @ u.rows(3, 15).T).sin().sum() + row_products(u, ids, v, ids.flip(0))[0].square().sum()
                whole = v.rows().square().sum()
                loss = loss + whole if (rank, turn) == (1, 1) else loss  # only one rank differentiates it
                (loss if is_sharded else loss / 3).backward()
            optimizer.step()
        return gathered(tables.state_dict())

    for weights in ranks(3).run(step, True):
        assert_close(weights, step(False))


@pytest.mark.parametrize("deferred", [False, True])
def test_ranks_seeded_differently_start_from_the_first_ones_rows_and_shards_may_be_empty(deferred):
    def on_rank():
        torch.manual_seed(dist.get_rank())
        tables = torch.nn.ModuleList(DenseTable(scheme, 5, 3, deferred=deferred) for scheme in SCHEMES)
        optimizer = TableOptimizer(shard(tables, {scheme: scheme for scheme in SCHEMES}), "sgd", lr=1)
        sum(table(torch.arange(5)).sum() for table in tables).backward()
        optimizer.step()
        return [table.rows().detach() for table in tables], len(tables[2].weight)

    torch.manual_seed(0)
    expected = [DenseTable(scheme, 5, 3).weight.detach() - 1 for scheme in SCHEMES]
    with ranks(4) as group:
        rows, held = zip(*group.run(on_rank), strict=True)
    assert_close(rows, (expected,) * 4)
    assert held == (2, 2, 1, 0)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float16, 0.004), (torch.bfloat16, 0.008)])
def test_a_16_bit_exchange_is_near_and_keeps_replicas_equal(dtype, error):
    expected, start = train(None, "sgd")[0], bag_tables().state_dict()
    first, second = (result[0] for result in ranks(2).run(train, MIXED, "sgd", exchange=dtype))
    assert_close(first, second, rtol=0, atol=0)
    for key in first:
        assert 0 < (first[key] - expected[key]).norm() < error * (expected[key] - start[key]).norm()


def test_each_id_travels_once_and_replicas_send_touched_rows():
    def on_rank(sharding):
        table, sent, send = shard(DenseTable("t", 1000, 4), sharding), [], dist.all_to_all_single
        optimizer = TableOptimizer(table, "sgd")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dist, "all_to_all_single", lambda *args, **k: sent.append(args[1]) or send(*args, **k))
            patch.setattr(dist, "all_reduce", None)
            table(torch.tensor([3, 700] * 500)).sum().backward()
            optimizer.step()
        return [part.numel() for part in sent if part.dim() == 1]

    assert ranks(2).run(on_rank, "row_wise") == [[2, 8, 2, 8]] * 2  # ids and rows, each way
    assert ranks(2).run(on_rank, "replicated") == [[4, 16]] * 2


def test_ranks_may_read_unevenly_and_from_different_tables():
    def on_rank():
        tables, whole = shard(bag_tables(), "row_wise"), bag_tables().embedding_bags
        with uneven_reads(tables):
            for name in ["", "abdd", "c"][dist.get_rank()]:
                assert torch.equal(tables.embedding_bags[name].rows(), whole[name].weight)

    ranks(3).run(on_rank)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the interpreter stands in for a card")
def test_the_triton_kernels_serve_shards():
    pytest.importorskip("triton")

    def on_rank():
        with pytest.MonkeyPatch.context() as patch, use_backend("cuda"):
            patch.setenv("TRITON_INTERPRET", "1")
            return train(MIXED, "rowwise_adagrad", range(2), clip=2.0)

    assert_same_training(ranks(2).run(on_rank)[0], train(None, "rowwise_adagrad", range(2), clip=2.0))


def test_misuse_is_named():
    def on_rank():
        table = shard(DenseTable("t", 10, 4), "row_wise")
        for bad in (10, -1):
            with pytest.raises(IndexError, match=f"Id {bad} is outside table 't', whose ids run from 0 to 9"):
                table(torch.tensor([1, bad]))
        with pytest.raises(RuntimeError, match="only a TableOptimizer"):
            table(torch.tensor([1])).sum().backward()
        with pytest.raises(ValueError, match="not yet sharded"):
            shard(table)
        with pytest.raises(ValueError, match="Unknown sharding 'rows'"):
            shard(DenseTable("t", 10, 4), "rows")

    ranks(2).run(on_rank)
    with pytest.raises(RuntimeError, match="needs a process group"):
        shard(DenseTable("t", 10, 4))

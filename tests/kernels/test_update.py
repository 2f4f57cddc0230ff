import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, tensor
from torch.testing import assert_close

from recframe_kernels import (
    DenseTable,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    KeyedJaggedTensor,
    TableOptimizer,
    row_products,
)
from recframe_kernels.optim.optimizer import LEARNERS

TWINS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sparse_adam": torch.optim.SparseAdam,
}


def twin_of(table, sparse=False):
    return nn.Embedding.from_pretrained(table.weight.detach().double(), freeze=False, sparse=sparse)


def pull(table, ids, target):
    """A loss whose gradient depends on the rows read, so that a stale read shows."""
    return (table(ids) - target).square().sum()


def train(table, optimizer, steps, first=0):
    for step in range(first, first + steps):
        ids = torch.randint(table.num_embeddings, (4,), generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        pull(table, ids.to(table.storage.weight.device), 1.0).backward()
        optimizer.step()


@pytest.mark.parametrize("learner", TWINS)
@settings(max_examples=4)
@given(dim=st.sampled_from([1, 10, 64, 83]), weight_decay=st.sampled_from([0.0, 0.1]), seed=st.integers(0, 99))
def test_steps_match_torch_optim(backend, learner, dim, weight_decay, seed):
    torch.manual_seed(seed)
    table = DenseTable("a", 12, dim, device=backend)
    twin = twin_of(table, sparse=learner == "sparse_adam")
    options = {"lr": 0.01} | ({} if learner == "sparse_adam" else {"weight_decay": weight_decay})
    optimizers = TableOptimizer(table, learner, **options), TWINS[learner](twin.parameters(), **options)
    schedules = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9) for optimizer in optimizers]
    for _ in range(8):
        ids, target = torch.randint(12, (5,), device=backend), 2 + torch.rand(5, dim, device=backend)
        for module, optimizer, schedule in zip((table, twin), optimizers, schedules, strict=True):
            optimizer.zero_grad()
            pull(module, ids, target).backward()
            optimizer.step()
            schedule.step()
    assert_close(table.state_dict()["weight"], twin.weight.float())


@pytest.mark.parametrize("learner", ["rowwise_adagrad", "partial_rowwise_adam"])
@pytest.mark.parametrize("dim", [1, 10, 83])
def test_rowwise_rules_match_their_formulas(backend, learner, dim):
    torch.manual_seed(0)
    table = DenseTable("a", 6, dim, device=backend)
    optimizer = TableOptimizer(table, learner, lr=0.1)
    w, m, v = table.weight.detach().cpu().double(), torch.zeros(6, dim).double(), torch.zeros(6).double()
    for step in range(1, 6):
        ids, upstream = torch.randint(6, (4,)), torch.randn(4, dim)
        optimizer.zero_grad()
        table(ids.to(backend)).backward(upstream.to(backend))
        optimizer.step()
        for row in ids.unique():
            g = upstream[ids == row].sum(0)
            if learner == "rowwise_adagrad":
                v[row] += g.square().mean()
                w[row] -= 0.1 * g / (v[row].sqrt() + 1e-8)
            else:
                m[row], v[row] = 0.9 * m[row] + 0.1 * g, 0.999 * v[row] + 0.001 * g.square().mean()
                w[row] -= 0.1 * m[row] / (1 - 0.9**step) / ((v[row] / (1 - 0.999**step)).sqrt() + 1e-8)
    assert_close(table.weight.cpu(), w.float())


def test_rowwise_adagrad_matches_fbgemm():
    ops = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    torch.manual_seed(0)
    theirs = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(20, 8, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)],
        optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=0.1,
    )
    ours = EmbeddingBagCollection([EmbeddingBagConfig(name="a", num_embeddings=20, embedding_dim=8)])
    theirs.split_embedding_weights()[0].copy_(ours.state_dict()["embedding_bags.a.weight"])
    optimizer = TableOptimizer(ours, "rowwise_adagrad", lr=0.1)
    for _ in range(3):
        ids, offsets, upstream = torch.randint(20, (12,)), torch.arange(0, 13, 3), torch.randn(4, 8)
        theirs(ids, offsets).backward(upstream)
        optimizer.zero_grad()
        ours(KeyedJaggedTensor(["a"], ids, offsets=offsets)).values().backward(upstream)
        optimizer.step()
    assert_close(ours.embedding_bags["a"].weight, theirs.split_embedding_weights()[0])


@pytest.mark.parametrize("learner", ["sgd", "adam"])
def test_a_hot_id_repeats_bit_for_bit_and_is_as_accurate_as_pytorch(backend, learner, interpreted):
    torch.manual_seed(0)
    batch_size, steps = (256, 3) if interpreted else (4096, 100)
    ids, upstream, start = torch.randint(100, (batch_size, 10)), torch.randn(batch_size, 8), torch.randn(100, 8)
    ids[: batch_size // 4] = 7

    def ours():
        tables = EmbeddingBagCollection([EmbeddingBagConfig(name="a", num_embeddings=100, embedding_dim=8)], backend)
        tables.load_state_dict({"embedding_bags.a.weight": start})
        batch = KeyedJaggedTensor(["a"], ids.flatten(), lengths=torch.full((batch_size,), 10)).to(backend)
        run(TableOptimizer(tables, learner, lr=0.01), lambda: tables(batch).values().backward(upstream.to(backend)))
        return tables.state_dict()["embedding_bags.a.weight"].cpu()

    def pytorch(dtype):
        bag = nn.EmbeddingBag.from_pretrained(start.to(dtype, copy=True), freeze=False, mode="sum")
        run(TWINS[learner](bag.parameters(), lr=0.01), lambda: bag(ids).backward(upstream.to(dtype)))
        return bag.weight.detach()

    def run(optimizer, backward):
        for _ in range(steps):
            optimizer.zero_grad()
            backward()
            optimizer.step()

    result, exact = ours(), pytorch(torch.float64)
    assert torch.equal(result, ours())
    assert (result - exact).abs().max() <= 2 * (pytorch(torch.float32) - exact).abs().max()


def test_the_thread_count_changes_no_bit():
    results, threads = [], torch.get_num_threads()
    for count in (1, 2, 5):
        torch.set_num_threads(count)
        table = DenseTable("a", 50, 20, seed=1)
        train(table, TableOptimizer(table, "adam", lr=0.1), 20)
        results.append(table.state_dict()["weight"])
    torch.set_num_threads(threads)
    assert all(torch.equal(results[0], other) for other in results[1:])


@pytest.mark.parametrize("learner", ["sgd", "adagrad", "adam"])
def test_accumulation_frozen_tables_range_reads_and_clipping_match_torch_optim(backend, learner):
    torch.manual_seed(0)
    tables = [DenseTable(name, 10, 6, device=backend) for name in "ab"]
    twins = [twin_of(table) for table in tables]
    ours = TableOptimizer(tables, learner, lr=0.05)
    theirs = TWINS[learner]([twin.weight for twin in twins], lr=0.05)
    for step in range(9):
        ours.zero_grad()
        theirs.zero_grad()
        for module in (tables[1], twins[1]):
            module.requires_grad_(step not in (0, 4, 5))
        ids = torch.empty(3, dtype=torch.int64, device=backend)
        for _ in range(2):
            ids.random_(10)  # one buffer for both micro-batches
            for a, b in (tables, twins):
                loss = pull(a, ids, b(ids) + 1) + pull(a, ids[:1], 3.0)
                if step % 3 == 1:
                    whole, part = (a.rows(), b.rows(2, 5)) if a is tables[0] else (a.weight, b.weight[2:5])
                    loss = loss + (whole + 1).square().sum() + (part + 1).square().sum()
                loss.backward()
        norm = ours.grad_norm()
        assert_close(norm, nn.utils.clip_grad_norm_([twin.weight for twin in twins], 2.0).float())
        ours.scale_grads((2.0 / (norm + 1e-6)).clamp(max=1))
        ours.step()
        theirs.step()
    for table, twin in zip(tables, twins, strict=True):
        assert_close(table.state_dict()["weight"], twin.weight.float())


@pytest.mark.parametrize("learner", ["adam", "adamw"])
def test_rare_rows_stay_within_half_a_percent_of_dense_adam_over_a_long_run(learner):
    torch.manual_seed(0)
    table = DenseTable("a", 3000, 16)
    twin, start, targets = twin_of(table), table.weight.detach().clone(), torch.randn(3000, 16)
    optimizers = TableOptimizer(table, learner), TWINS[learner](twin.parameters())
    for _ in range(1200):
        ids = (3000 ** torch.rand(64)).long() - 1
        for module, optimizer in zip((table, twin), optimizers, strict=True):
            optimizer.zero_grad()
            (pull(module, ids, targets[ids]) / 2048).backward()
            optimizer.step()
    assert (table.rows() - twin.weight).norm() < 0.005 * (twin.weight - start).norm()


@pytest.mark.parametrize("betas", [[(0.9, 0.5)] * 6, [(0.0, 0.9)] * 6, [(0.9, 0.99)] * 3 + [(0.5, 0.9)] * 3])
def test_unusual_and_changing_betas_match_adam(betas):
    table = DenseTable("a", 12, 4, seed=0)
    twin = twin_of(table)
    optimizers = TableOptimizer(table, "adam", lr=0.01), torch.optim.Adam(twin.parameters(), lr=0.01)
    for step, pair in enumerate(betas):
        for module, optimizer in zip((table, twin), optimizers, strict=True):
            optimizer.param_groups[0]["betas"] = pair
            optimizer.zero_grad()
            pull(module, tensor([step % 4, 11]), 2.0).backward()
            optimizer.step()
    assert_close(table.weight, twin.weight.float())


@pytest.mark.parametrize("learner", LEARNERS)
def test_reading_saving_and_loading_change_no_bit_of_a_run(backend, learner):
    straight, first, second = (DenseTable("a", 12, 5, seed=1, device=backend) for _ in range(3))
    train(straight, TableOptimizer(straight, learner, lr=0.1), 5)

    optimizer = TableOptimizer(first, learner, lr=0.1)
    train(first, optimizer, 3)
    first.rows()
    weights, state = copy.deepcopy((first.state_dict(), optimizer.state_dict()))
    train(first, optimizer, 2, first=3)

    optimizer = TableOptimizer(second, learner)
    second.load_state_dict(weights)
    optimizer.load_state_dict(state)
    train(second, optimizer, 2, first=3)
    assert torch.equal(first.rows(), straight.rows())
    assert torch.equal(second.rows(), straight.rows())


def test_loaded_weights_are_what_is_read_whatever_the_optimizer_holds():
    table = DenseTable("a", 12, 5)
    optimizer = TableOptimizer(table, "adam", lr=0.1)
    train(table, optimizer, 4)
    state, other = copy.deepcopy(optimizer.state_dict()), torch.randn(12, 5)
    table.load_state_dict({"weight": other})
    assert torch.equal(table(torch.arange(12)), other)
    optimizer.load_state_dict(state)
    assert torch.equal(table(torch.arange(12)), other)


def test_a_deep_copy_trains_on_by_itself():
    table = DenseTable("a", 12, 5)
    optimizer = TableOptimizer(table, "adam", lr=0.1)
    train(table, optimizer, 3)
    copies = copy.deepcopy((table, optimizer))
    train(*copies, 3, first=3)
    train(table, optimizer, 3, first=3)
    assert torch.equal(table.rows(), copies[0].rows())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_updates_below_the_precision_add_up(backend, dtype):
    table = DenseTable("a", 8, 512, dtype=dtype, seed=0, device=backend)
    table.load_state_dict({"weight": torch.ones(8, 512)})
    optimizer = TableOptimizer(table, "sgd", lr=1e-4)
    for _ in range(20):
        optimizer.zero_grad()
        table(torch.arange(8, device=backend)).sum().backward()
        optimizer.step()
    assert (1 - table.weight.double().mean()).item() == pytest.approx(20e-4, rel=0.1)


def test_an_infinite_gradient_is_found(backend):
    table = DenseTable("a", 8, 4, device=backend)
    optimizer, ids = TableOptimizer(table, "sgd"), tensor([1, 2], device=backend)
    table(ids).sum().backward()
    assert optimizer.grads_are_finite()
    (table(ids) * torch.inf).sum().backward()
    assert not optimizer.grads_are_finite()


def test_misuse_is_named():
    table = DenseTable("a", 8, 4)
    with pytest.raises(ValueError, match="Unknown learner 'lamb'"):
        TableOptimizer(table, "lamb")
    with pytest.raises(TypeError, match="not momentum"):
        TableOptimizer(table, "sgd", momentum=0.9)
    with pytest.raises(ValueError, match="lr must not be negative"):
        TableOptimizer(table, "sgd", lr=-1)
    old, new, upstream = TableOptimizer(table, "adam"), TableOptimizer(table, "sgd"), torch.ones(1, 4)
    table(tensor([1])).backward(upstream)
    with pytest.raises(RuntimeError, match="newer TableOptimizer"):
        old.step()
    upstream.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        new.step()


@pytest.mark.parametrize("dim", [1, 10, 83])
@pytest.mark.parametrize("shared", [False, True])
def test_row_products_train_as_separate_lookups_do(backend, dim, shared):
    torch.manual_seed(0)
    tables = [DenseTable(name, 9, dim, device=backend) for name in "ab"[shared:]]
    twins = [twin_of(table) for table in tables]
    optimizers = TableOptimizer(tables, "sgd", lr=0.1), torch.optim.SGD([twin.weight for twin in twins], lr=0.1)
    left, *right = torch.randint(9, (4, 7), device=backend)
    ours = row_products(tables[0], left, tables[-1], *right)
    theirs = [(twins[0](left) * twins[-1](ids)).sum(1) for ids in right]
    assert_close(torch.stack(ours), torch.stack(theirs).float())
    for products, optimizer in zip((ours, theirs), optimizers, strict=True):
        (products[0].sin() + products[2]).sum().backward()
        optimizer.step()
    assert_close([table.weight for table in tables], [twin.weight.float() for twin in twins])


def test_habits_from_plain_pytorch_train_rightly(backend):
    """A torch optimizer on the table's parameters, and a parent module's zero_grad."""
    tables = [DenseTable("a", 12, 5, seed=0, device=backend) for _ in range(2)]
    twin, ours = twin_of(tables[0]), TableOptimizer(tables[1], "adam", lr=0.1)
    optimizers = torch.optim.Adam(tables[0].parameters(), lr=0.1), ours, torch.optim.Adam(twin.parameters(), lr=0.1)
    for step in range(4):
        for module, optimizer in zip((*tables, twin), optimizers, strict=True):
            nn.Sequential(module).zero_grad()
            pull(module, tensor([step, 7, 7], device=backend), 1.0).backward()
            optimizer.step()
    assert_close([table.weight for table in tables], [twin.weight.float()] * 2)

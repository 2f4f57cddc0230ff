import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from recframe_kernels import (
    DenseTable,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
    Normal,
    TableOptimizer,
    memory,
)
from recframe_kernels.ops.clock import Clock
from recframe_kernels.ops.layout import Bags, Contribution, Feature, Gradient, Storage
from recframe_kernels.ops.lookup import lookup
from recframe_kernels.ops.update import Rule, update

DTYPES = st.sampled_from([torch.float32, torch.bfloat16, torch.float16])
DIMS = st.sampled_from([1, 3, 10, 16, 64, 83, 1100])


def random_batch(keys, rows, batch_size, weighted=False):
    lengths = torch.randint(4, (len(keys) * batch_size,))
    ids = torch.randint(rows, (int(lengths.sum()),))
    return KeyedJaggedTensor(keys, ids, torch.randn(len(ids)) if weighted else None, lengths=lengths)


@settings(max_examples=20)
@given(
    shapes=st.lists(st.tuples(DIMS, st.sampled_from(["sum", "mean"]), DTYPES), min_size=1, max_size=3),
    batch_size=st.integers(0, 9),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_pooled_values_and_gradients_match_embedding_bag(backend, shapes, batch_size, weighted, seed):
    torch.manual_seed(seed)
    configs = [
        EmbeddingBagConfig(name=f"t{i}", num_embeddings=7, embedding_dim=dim, pooling=pooling, dtype=dtype)
        for i, (dim, pooling, dtype) in enumerate(shapes)
    ]
    tables = EmbeddingBagCollection(configs, device=backend)
    batch = random_batch([config.name for config in reversed(configs)], 7, batch_size, weighted)
    optimizer, out = TableOptimizer(tables, "sgd"), tables(batch.to(backend))
    assert out.values().shape == (batch_size, sum(config.embedding_dim for config in configs))

    upstream, weights = torch.randn(out.values().shape), []
    for config, part in zip(configs, upstream.split(out.length_per_key(), 1), strict=True):
        bags = batch[config.name]
        weights.append(tables.embedding_bags[config.name].weight.detach().cpu().double().requires_grad_())
        factors = bags.weights().double() if weighted else None
        expected = F.embedding_bag(
            bags.values(), weights[-1], bags.offsets(), mode="sum", per_sample_weights=factors, include_last_offset=True
        )
        if config.pooling == "mean":
            expected = expected / bags.lengths().clamp(min=1)[:, None]
        assert_close(out[config.name].cpu(), expected.float())
        expected.backward(part.double())

    wider = F.pad(upstream, (seed % 2, 0)).to(backend)  # as after a concatenation, every other time
    out.values().backward(wider[:, seed % 2 :])
    expected_norm = torch.cat([weight.grad.flatten() for weight in weights]).norm()
    assert_close(optimizer.grad_norm().cpu(), expected_norm.float())


@settings(max_examples=10)
@given(dims=st.tuples(DIMS, DIMS), dtype=DTYPES, batch_size=st.integers(0, 9), seed=st.integers(0, 99))
def test_unpooled_rows_are_the_tables_rows(backend, dims, dtype, batch_size, seed):
    torch.manual_seed(seed)
    tables = EmbeddingCollection(
        [
            EmbeddingConfig(name="a", num_embeddings=9, embedding_dim=dims[0], feature_names=["x", "y"], dtype=dtype),
            EmbeddingConfig(name="b", num_embeddings=9, embedding_dim=dims[1], feature_names=["y"]),
        ],
        device=backend,
    )
    batch = random_batch(["y", "unused", "x"], 9, batch_size).to(backend)
    out = tables(batch)
    assert list(out) == ["x", "y@a", "y@b"]
    for name, feature, table in [("x", "x", "a"), ("y@a", "y", "a"), ("y@b", "y", "b")]:
        expected = tables.state_dict()[f"embeddings.{table}.weight"][batch[feature].values()]
        assert torch.equal(out[name].values(), expected.float())
        assert torch.equal(out[name].lengths(), batch[feature].lengths())

    optimizer = TableOptimizer(tables, "sgd", lr=1)
    (out["y@b"].values().sum() + out["x"].values().sum()).backward()
    before = tables.embeddings["b"].weight.detach().clone()
    optimizer.step()
    assert_close(tables.embeddings["b"].weight, before - batch["y"].values().bincount(minlength=9)[:, None])


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_weights_of_ids_get_their_gradient(backend, pooling):
    tables = EmbeddingBagCollection(
        [EmbeddingBagConfig(name="a", num_embeddings=5, embedding_dim=3, pooling=pooling)], device=backend
    )
    ids, weights = tensor([4, 0, 4], device=backend), torch.ones(3, device=backend, requires_grad=True)
    tables(KeyedJaggedTensor(["a"], ids, weights, lengths=tensor([2, 0, 1]))).values().sum().backward()
    divisor = tensor([2, 2, 1], device=backend) if pooling == "mean" else 1
    assert_close(weights.grad, tables.embedding_bags["a"].weight[ids].sum(1) / divisor)


def test_ids_may_have_any_shape_strides_and_integer_type(backend):
    table = DenseTable("a", 12, 5, device=backend)
    ids = torch.arange(12, dtype=torch.int32, device=backend).view(3, 4).T
    assert torch.equal(table(ids), table.weight[ids])
    assert torch.equal(table.rows(2, 7), table.weight[2:7])
    with pytest.raises(TypeError, match="integer ids"):
        table(ids.float())


@pytest.mark.parametrize("bad", [10, -1, 2**40])
def test_an_id_outside_its_table_is_named_and_left_as_it_is(backend, bad):
    configs = [EmbeddingBagConfig(name=name, num_embeddings=10, embedding_dim=4) for name in ("first", "second")]
    tables, ids = EmbeddingBagCollection(configs, device=backend), tensor([bad, 3], device=backend)
    with pytest.raises(IndexError, match=f"Id {bad} is outside table 'first'"):
        tables(KeyedJaggedTensor(["first", "second"], ids, lengths=tensor([1, 1]))).values().cpu()
        tables.embedding_bags["second"](ids[1:])  # a GPU reports at the first lookup after a synchronisation
    assert ids.tolist() == [bad, 3]


def test_offsets_changed_after_their_check_cause_no_stray_read():
    tables = EmbeddingBagCollection([EmbeddingBagConfig(name="a", num_embeddings=10, embedding_dim=4)])
    batch = KeyedJaggedTensor(["a"], tensor([1, 2]), lengths=tensor([1, 1]))
    batch.offsets()[1] = 10**9
    with pytest.raises(ValueError, match="offsets"):
        tables(batch)


def test_rows_past_two_to_the_31_elements_are_read_and_updated(backend):
    rows, dim = 2**31 // 1100 + 5, 1100
    table = Storage("huge", memory.zeros((rows, dim), torch.bfloat16, backend), clock=Clock(backend, False))
    table.weight[-2:] = tensor([[2.0], [4.0]])
    bags, feature = Bags(tensor([rows - 1, rows - 2, rows - 1], device=backend)), Feature(0, 3, 0, dim)
    assert lookup([table], [feature], bags, torch.empty(3, dim, device=bags.ids.device)).mean(1).tolist() == [4, 2, 4]
    table.clock.prepare(lr=0.5, betas=(0, 0), eps=0, l2=0, decay=0)
    update(Rule.SGD, [Gradient(table, [Contribution(bags, feature, torch.ones(3, dim, device=backend))])])
    assert table.weight[-3:].float().mean(1).tolist() == [0, 1.5, 3]


def test_initial_rows_depend_on_seed_and_row_alone():
    small, large = (DenseTable("a", rows, 8, init=Normal(0.5), seed=3).weight for rows in (5000, 9000))
    assert torch.equal(small, large[:5000])
    assert not torch.equal(small, DenseTable("a", 5000, 8, init=Normal(0.5), seed=4).weight)
    assert large.std().item() == pytest.approx(0.5, rel=0.02)
    assert DenseTable("a", 400, 50).weight.abs().max().item() == pytest.approx(400**-0.5, rel=0.01)

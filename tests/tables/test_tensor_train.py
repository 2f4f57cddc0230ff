import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from recframe_kernels import DenseTable, Normal, TableOptimizer, TensorTrain, use_backend
from recframe_kernels.tables.init import ZeroRows


@given(st.integers(1, 2**32), st.integers(1, 300), st.integers(2, 4))
def test_shapes_cover_any_table_with_little_to_spare(rows, dim, cores):
    shape = TensorTrain(cores=cores).shape(rows, dim)
    assert rows <= math.prod(shape.rows) < 2 * rows and math.prod(shape.columns) == dim
    assert max(shape.rows) <= 2 * min(shape.rows) + 1 and len(shape.ranks) == cores + 1


@pytest.mark.parametrize(
    ("rows", "dim", "kind"),
    [(3, 16, "dense"), (10, 128, "dense"), (1460, 128, "tensor_train"), (1460, 17, "tensor_train")],
)
def test_small_tables_odd_dimensions_and_a_batch_mostly_of_one_id(rows, dim, kind):
    device = torch.device("cuda", torch.cuda.device_count() - 1) if torch.cuda.is_available() else torch.device("cpu")
    ids = torch.cat([torch.zeros(4000), torch.arange(96) * 37 % rows]).long()
    gradient = torch.randn(len(ids), dim, generator=torch.Generator().manual_seed(0)) / len(ids)

    def step(device):
        table = TensorTrain(ranks=8).build("t", rows, dim, seed=1, device=device)
        optimizer = TableOptimizer(table, "sgd", lr=1)
        table(ids.to(device)).backward(gradient.to(device))
        optimizer.step()
        assert table.kind == kind
        return table.rows().detach().cpu()

    first = step(device)
    assert torch.equal(first, step(device))
    with use_backend("reference"):
        assert_close(first, step("cpu"))


def test_ids_in_the_spare_rows_are_refused_and_declared_zero_rows_stay_zero():
    table = TensorTrain(4).build("t", 1000, 16, init=ZeroRows(Normal(1), (0, 999)))
    for bad in (1000, -1):
        with pytest.raises(IndexError, match=f"Id {bad} is outside table 't'"):
            table(torch.tensor([5, bad, 7]))
    assert (table(torch.tensor([999, 3, 0])).norm(dim=1) > 0).tolist() == [False, True, False]


def test_a_dense_table_converts_exactly_if_its_ranks_allow_and_otherwise_nearly():
    weight = TensorTrain([3, 4]).build("t", 1000, 16, seed=0, init=Normal(1)).rows().detach()
    noisy = weight + 0.01 * torch.randn(1000, 16, generator=torch.Generator().manual_seed(0))
    for rows, error in ((weight, 1e-5), (noisy, 0.01)):
        dense, train = DenseTable("t", 1000, 16), TensorTrain([3, 4], cache=5).build("t", 1000, 16).eval()
        dense.load_state_dict({"weight": rows})
        train.load_state_dict(dense.state_dict())
        assert (train.rows() - weight).norm() < error * weight.norm()


def test_hot_rows_keep_what_they_have_learned_while_others_come_and_go():
    table = TensorTrain(2, cache=3).build("t", 1000, 16, seed=0)
    table.cores.requires_grad_(False)
    optimizer, start, hot = TableOptimizer(table, "sgd", lr=1), table.eval().rows(5, 6), torch.tensor([5])
    table.train()
    for step in range(100):
        table(torch.cat([hot, torch.tensor([100 + step // 10])])).sum().backward()
        optimizer.step()
    assert table.cache.counts["evicted"] > 5
    assert_close(table.eval()(hot), start - 93)  # it was admitted at its eighth read


@pytest.mark.parametrize("build", [DenseTable, TensorTrain(4).build])
def test_a_misspelt_option_is_refused(build):
    with pytest.raises(TypeError, match="takes no dtyp"):
        build("t", 1000, 16, dtyp=torch.float16)

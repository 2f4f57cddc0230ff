import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from recframe_kernels import masked_topk
from recframe_kernels.ops.top_products import top_products


@settings(max_examples=25)
@given(
    rows=st.integers(0, 4),
    width=st.sampled_from([1, 5, 64, 131, 3000]),
    k=st.sampled_from([1, 3, 10, 140]),
    levels=st.sampled_from([1, 4, 10**6]),
    seed=st.integers(0, 99),
)
def test_lists_match_a_python_sort(backend, rows, width, k, levels, seed):
    torch.manual_seed(seed)
    scores = (torch.randint(levels, (rows, width)) - levels // 2).float()
    scores[torch.rand(rows, width) < 0.1] = -torch.inf
    skipped = [torch.randint(width, (int(torch.randint(width + 1, ())),)).tolist() for _ in range(rows)]
    offsets = tensor([0, *map(len, skipped)]).cumsum(0)
    values, best = masked_topk(scores.to(backend), k, (tensor([c for row in skipped for c in row]), offsets))
    assert best.shape == values.shape == (rows, k)
    for row, row_scores in enumerate(scores.tolist()):
        allowed = {c for c in range(width) if row_scores[c] > -math.inf} - set(skipped[row])
        expected = sorted(allowed, key=lambda c: (-row_scores[c], c))[:k]
        assert best[row].tolist() == expected + [-1] * (k - len(expected))
        assert values[row].tolist() == [row_scores[c] for c in expected] + [-math.inf] * (k - len(expected))


def test_nan_comes_first_unless_it_is_excluded(backend):
    scores = tensor([[1.0, torch.nan, 3.0], [1.0, torch.nan, 3.0]], device=backend)
    values, best = masked_topk(scores, 2, (tensor([1]), tensor([0, 0, 1])))
    assert best.tolist() == [[1, 2], [2, 0]]
    assert values.isnan().tolist() == [[True, False], [False, False]]


def test_exclusions_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="final end"):
        masked_topk(torch.zeros(2, 3), 1, (tensor([1]), tensor([0, 1])))
    with pytest.raises(IndexError, match="outside the 3 columns"):
        masked_topk(torch.zeros(1, 3), 1, (tensor([3]), tensor([0, 1])))


@settings(max_examples=15)
@given(
    rows=st.sampled_from([1, 7, 205]),
    width=st.sampled_from([1, 64, 150]),
    dim=st.sampled_from([1, 5, 64]),
    k=st.sampled_from([1, 10, 160]),
    seed=st.integers(0, 99),
)
def test_top_products_match_a_sort_of_exact_scores(backend, interpreted, rows, width, dim, k, seed):
    torch.manual_seed(seed)
    rows = min(rows, 7) if interpreted else rows
    queries, items = (torch.randint(-2, 3, (count, dim)).float() for count in (rows, width))  # whole numbers tie often
    excluded, demoted = (torch.rand(rows, width) < 0.2 for _ in range(2))
    lists = [(mask.nonzero()[:, 1], torch.cat([tensor([0]), mask.sum(1).cumsum(0)])) for mask in (excluded, demoted)]
    values, best = top_products(queries.to(backend), items.to(backend), k, *lists)
    scores = torch.nn.functional.pad(
        (queries @ items.T - 0.01 * demoted).masked_fill(excluded, -torch.inf), (0, k), value=-torch.inf
    )
    expected = scores.sort(descending=True, stable=True)
    assert torch.equal(best.cpu(), expected.indices.masked_fill(expected.values == -torch.inf, -1)[:, :k])
    torch.testing.assert_close(values.cpu(), expected.values[:, :k].round())


def test_a_nan_product_comes_first(backend):
    items = tensor([[1.0], [torch.nan], [3.0]], device=backend)
    values, best = top_products(torch.ones(1, 1, device=backend), items, 2)
    assert (best.tolist(), values.isnan().tolist()) == ([[1, 2]], [[True, False]])

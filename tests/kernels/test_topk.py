import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from recframe_kernels import masked_topk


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

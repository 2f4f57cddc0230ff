"""Metrics, from scores on, against scikit-learn and brute force."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from recframe.config import Config
from recframe.config.errors import ConfigError, DataError
from recframe.data.ragged import Ragged
from recframe.evaluator import Collector, Evaluator

RANKING = ["Hit", "Recall", "Precision", "MRR", "MAP", "NDCG", "GAUC"]
CATALOGUE = ["ItemCoverage", "AveragePopularity", "ShannonEntropy", "GiniIndex", "TailPercentage"]


def evaluator(metrics, **settings):
    settings = {"metrics": metrics, "metric_decimal_place": 10, "eval_args": {"mode": "labeled"}} | settings
    return Evaluator(Config(config_dict=settings))


def ragged(lists):
    values = torch.tensor([value for row in lists for value in row], dtype=torch.int64)
    return Ragged.from_lengths(values, torch.tensor([len(row) for row in lists]))


def by_hand(scores, positives, allowed, k):
    """Each metric of one query, and its list. Ties go against the positives, and then to the lower id."""
    top = sorted(allowed, key=lambda item: (-scores[item], item in positives, item))[:k]
    ranks = [rank for rank, item in enumerate(top, 1) if item in positives]
    ideal = min(k, len(positives))
    return top, {
        "hit": bool(ranks),
        "recall": len(ranks) / len(positives),
        "precision": len(ranks) / k,
        "mrr": 1 / ranks[0] if ranks else 0,
        "map": sum(hits / rank for hits, rank in enumerate(ranks, 1)) / ideal,
        "ndcg": sum(1 / math.log2(r + 1) for r in ranks) / sum(1 / math.log2(r + 2) for r in range(ideal)),
    }


@settings(max_examples=30)
@given(seed=st.integers(0, 999), levels=st.sampled_from([1, 3, 10**6]), as_candidates=st.booleans())
def test_ranking_and_catalogue_metrics(seed, levels, as_candidates):
    random, users, items = np.random.default_rng(seed), 7, 13
    scores = random.integers(levels, size=(users, items)).astype(np.float32) - levels // 2
    orders = [random.permutation(np.arange(1, items)).tolist() for _ in range(users)]
    positives = [sorted(order[: random.integers(1, 5)]) for order in orders]
    allowed = [
        sorted(order[: random.integers(len(p) + (u == 0), items)])
        for u, (order, p) in enumerate(zip(orders, positives, strict=True))
    ]
    counts = Counter(random.integers(1, items, 14).tolist())

    ours = evaluator(RANKING + CATALOGUE, topk=[1, 3, 20], tail_ratio=0.3)
    collector = Collector(ours.needs, 20)
    if as_candidates:
        lists = ragged(allowed)
        collector.add_candidates(
            lists, torch.tensor(scores)[lists.row_ids(), lists.values], ragged(positives).holds(lists)
        )
    else:
        masked = ragged([set(range(items)) - set(row) for row in allowed])
        collector.add_catalogue(torch.tensor(scores).split(3), ragged(positives), masked)
    result = ours.evaluate(collector.get_data_struct(SimpleNamespace(item_num=items, item_counter=counts)))

    expected = {}
    for k in (1, 3, 20):
        tops, rows = zip(*(by_hand(*query, k) for query in zip(scores, positives, allowed, strict=True)), strict=True)
        slots = [item for top in tops for item in top]
        shown = [slots.count(item) for item in range(1, items)]
        head = sorted(counts, key=lambda item: (counts[item], item))[max(int(0.3 * len(counts)), 1) :]
        values = {name: np.mean([row[name] for row in rows]) for name in rows[0]} | {
            "itemcoverage": len(set(slots)) / (items - 1),
            "averagepopularity": np.mean([counts[item] for item in slots]),
            "shannonentropy": -np.mean([math.log(slots.count(item) / len(slots)) for item in slots]),
            "giniindex": sum(abs(a - b) for a in shown for b in shown) / (2 * len(shown) * len(slots)),
            "tailpercentage": np.mean([item not in head for item in slots]),
        }
        expected |= {f"{name}@{k}": value for name, value in values.items()}
    mixed = [(s, p, a) for s, p, a in zip(scores, positives, allowed, strict=True) if len(a) > len(p)]
    aucs = [sk.roc_auc_score([item in p for item in a], s[a]) for s, p, a in mixed]
    expected["gauc"] = np.average(aucs, weights=[len(p) for _, p, _ in mixed])
    assert result == pytest.approx(expected, abs=1e-9)


def test_ndcg_is_scikit_learns():
    random = np.random.default_rng(0)
    scores, relevant = random.random((20, 30), np.float32), random.random((20, 30)) < 0.3
    collector = Collector({"rec.topk"}, 10)
    collector.add_catalogue([torch.tensor(scores)], ragged([row.nonzero()[0] for row in relevant]), ragged([[]] * 20))
    result = evaluator(["NDCG"]).evaluate(collector.get_data_struct(None))
    assert result["ndcg@10"] == pytest.approx(sk.ndcg_score(relevant, scores, k=10))


@settings(max_examples=20)
@given(seed=st.integers(0, 999), levels=st.sampled_from([1, 4, 10**6]))
def test_value_metrics(seed, levels):
    random = np.random.default_rng(seed)
    scores, labels = (random.integers(levels, size=50) + 0.5) / levels, np.append(random.integers(2, size=48), [0, 1])
    structs = {"rec.score": torch.tensor(scores), "data.label": torch.tensor(labels)}
    oracles = sk.roc_auc_score, sk.log_loss, sk.mean_absolute_error, sk.root_mean_squared_error
    result = evaluator(["AUC", "LogLoss", "MAE", "RMSE"]).evaluate(structs)
    assert list(result.values()) == pytest.approx([oracle(labels, scores) for oracle in oracles], abs=1e-9)


def test_two_users_with_different_top_items_have_entropy_ln_2():
    structs = {"rec.items": torch.tensor([[1], [2]]), "data.num_items": 9, "data.count_items": Counter([1])}
    assert evaluator(["ShannonEntropy"], topk=1).evaluate(structs) == pytest.approx({"shannonentropy@1": math.log(2)})
    assert evaluator(["TailPercentage"], topk=1, tail_ratio=2).evaluate(
        structs | {"data.count_items": Counter([1] * 3)}
    ) == {"tailpercentage@1": 0.5}


def test_ratings_are_not_taken_for_clicks():
    with pytest.raises(DataError, match="set threshold"):
        evaluator(["LogLoss"]).evaluate({"rec.score": torch.rand(2), "data.label": torch.tensor([1.0, 5.0])})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": ["Recal"]}, "Did you mean Recall"),
        ({"metrics": ["AUC"]}, "set eval_args.mode"),
        ({"valid_metric": "NDCG"}, "as in NDCG@10"),
    ],
)
def test_metrics_that_do_not_fit_are_refused_without_data(settings, message):
    with pytest.raises(ConfigError, match=message):
        Evaluator(Config(config_dict=settings))


def test_the_direction_of_the_valid_metric_is_its_own_unless_it_is_set():
    assert not evaluator(["LogLoss"]).bigger_is_better
    assert evaluator(["LogLoss"], valid_metric_bigger=True).bigger_is_better

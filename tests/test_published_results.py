"""Defaults on ml-100k, against what RecBole 1.2.1 reaches on the same split."""

import pytest

from recframe.quick_start import run_recframe


@pytest.fixture
def on_ml_100k(real_data, quiet):
    return lambda model: run_recframe(model, "ml-100k", config_dict=quiet | {"data_path": str(real_data)})[
        "test_result"
    ]


def test_ease_gives_recboles_figures(on_ml_100k):
    result = on_ml_100k("EASE")
    assert (result["recall@10"], result["ndcg@10"]) == (0.2805, 0.3295)


@pytest.mark.parametrize(
    ("model", "metric", "floor"),
    [
        ("Pop", "ndcg@10", 0.14),
        ("BPR", "ndcg@10", 0.28),
        pytest.param("LightGCN", "ndcg@10", 0.205, marks=pytest.mark.slow),
        pytest.param("DeepFM", "auc", 0.78, marks=pytest.mark.slow),
        pytest.param("DLRM", "auc", 0.775, marks=pytest.mark.slow),
    ],
)
def test_defaults_reach_their_floor(on_ml_100k, model, metric, floor):
    assert on_ml_100k(model)[metric] >= floor

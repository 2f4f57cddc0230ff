"""Every built-in model under the contract. Pop reaches NDCG@10 0.067 on the demo data, and a constant AUC 0.5."""

import pytest

from recframe.config.zoo import get_model, model_names
from recframe.quick_start import run_recframe
from recframe.testing import ModelContract


class TestBPR(ModelContract):
    model, settings, epochs, floor = get_model("BPR"), {"learning_rate": 0.01}, 5, 0.18


class TestPop(ModelContract):
    model, floor = get_model("Pop"), 0.06


class TestEASE(ModelContract):
    model, floor = get_model("EASE"), 0.26


class TestLightGCN(ModelContract):
    model, settings, epochs, floor = get_model("LightGCN"), {"learning_rate": 0.02}, 5, 0.18


class TestSASRec(ModelContract):
    model, epochs, floor = get_model("SASRec"), 4, 0.15
    settings = {"learning_rate": 0.005, "train_batch_size": 512, "n_layers": 1, "hidden_dropout_prob": 0.1}


class TestDeepFM(ModelContract):
    model, settings, floor = get_model("DeepFM"), {"learning_rate": 0.005}, 0.76


class TestDLRM(ModelContract):
    model, settings, floor = get_model("DLRM"), {"learning_rate": 0.005}, 0.76


class TestDLRMConcat(TestDLRM):
    settings = {"interaction": "concat", "pooling_mode": "mean", "learning_rate": 0.005}


class TestDLRMCross(TestDLRM):
    settings = {"interaction": "dcn", "learning_rate": 0.005, "bottom_mlp": [32]}


def test_every_built_in_model_is_under_the_contract():
    covered = {case.model.__name__ for case in ModelContract.__subclasses__() if case.__module__ == __name__}
    assert covered == set(model_names())


@pytest.mark.parametrize("name", model_names())
def test_a_name_is_enough_to_train_on_the_embedded_data(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_recframe(name, config_dict={"max_steps": 2})
    assert all(0 <= value < 1 for value in result["test_result"].values())
    assert result["checkpoint"].startswith(str(tmp_path / "saved" / f"{name}-demo-"))

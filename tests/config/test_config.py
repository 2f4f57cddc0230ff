"""How sources and presets combine, what is derived, and what a Config offers."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recframe.config import Config
from recframe.config.bundled import DEMO
from recframe.config.enums import InputType, ModelType
from recframe.config.errors import ConfigError
from recframe.config.zoo import get_model, model_names


def test_later_sources_win(models, write):
    files = [write("epochs: 1\nseed: 1\nworker: 1\neval_step: 5", "a.yaml"), write("epochs: 2\nseed: 2\nworker: 2")]
    words = ["--epochs=4", "--dataset=loses", "--model=Loses"]
    config = Config(models.Pairs, "wins", files, {"epochs": 3, "seed": 3}, command_line=words)
    keys = ["model", "dataset", "epochs", "seed", "worker", "eval_step", "stopping_step"]
    assert [config[key] for key in keys] == ["Pairs", "wins", 4, 3, 2, 5, 10]


def test_model_and_dataset_may_come_from_any_source(models, write):
    config = Config(config_file_list=[write("dataset: ml-100k")], config_dict={"model": models.Clicks})
    assert config.model_class is models.Clicks
    assert config["load_col"]["item"] == ["item_id", "release_year", "class"]
    assert (config["threshold"], config["normalize_all"]) == ({"rating": 4}, True)


def test_reads_no_argv_and_changes_neither_environment_nor_callers_dict(models, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program", "--epochs=1"])
    settings = {"topk": "[10, 5]", "gpu_id": 1, "use_gpu": False, "load_col": {"inter": ["a"]}, "load_col.user": "*"}
    before, environment = copy.deepcopy(settings), dict(os.environ)
    assert Config(models.Pairs, config_dict=settings)["epochs"] == 300
    assert (settings, dict(os.environ)) == (before, environment)


def test_partial_eval_args_keep_the_familys_protocol(models):
    config = Config(models.NextItem, config_dict={"eval_args": {"mode": "uni100"}})
    modes = {"valid": "uni100", "test": "uni100"}
    assert config["eval_args"] == {"split": {"LS": "valid_and_test"}, "order": "TO", "group_by": "user", "mode": modes}
    assert Config(models.Clicks, config_dict={"eval_args": {"mode": "labeled"}})["eval_args"]["group_by"] is None


def test_phases_have_modes_of_their_own(models):
    config = Config(models.Pairs, config_dict={"eval_args.mode": "pop7"}, command_line=["--eval_args.mode.test=full"])
    assert config["eval_args"]["mode"] == {"valid": "pop7", "test": "full"}
    assert config["valid_neg_sample_args"] == {"distribution": "popularity", "sample_num": 7}
    assert config["test_neg_sample_args"] is None


def test_choices_replace_and_dotted_keys_change_one_entry(models):
    def value(key, *words):
        return Config(models.Clicks, "ml-100k", command_line=words)[key]

    assert value("eval_args", "--eval_args={split: {LS: test_only}}")["split"] == {"LS": "test_only"}
    assert value("eval_args", "--eval_args.split.TS=[8,1,1]")["split"] == {"TS": [8, 1, 1]}
    assert value("threshold", "--threshold.seconds=30") == {"seconds": 30}
    assert value("load_col", "--load_col={inter: [a, b]}") == {"inter": ["a", "b"]}
    assert value("load_col", "--load_col.user=*") == value("load_col") | {"user": "*"}
    assert value("val_interval", "--val_interval.rating=[3,5]") == {"rating": "[3,5]"}


def test_partial_negatives_are_completed_even_where_the_family_has_none(models):
    config = Config(models.Clicks, command_line=["--train_neg_sample_args.sample_num=4"])
    full = {"distribution": "uniform", "sample_num": 4, "alpha": 1.0, "dynamic": False, "candidate_num": 0}
    assert config["train_neg_sample_args"] == full


def test_a_tables_entry_overrides_the_default(models):
    tables = {"default": {"dtype": "bfloat16"}, "user_id": {"kind": "dense"}}
    words = ["--embedding_tables.item_id.dtype=float16"]
    config = Config(models.Pairs, config_dict={"embedding_tables": tables}, command_line=words)
    assert config.table_settings("item_id") == {"kind": "dense", "dtype": "float16"}
    assert config.table_settings("user_id") == config.table_settings("age") == {"kind": "dense", "dtype": "bfloat16"}


def test_a_bare_schedule_is_its_decay(models):
    config = Config(models.Pairs, config_dict={"lr_schedule": "cosine"}, command_line=["--lr_schedule.warmup_steps=5"])
    expected = {"decay": "cosine", "warmup_steps": 5, "decay_start": None, "decay_steps": None, "final_ratio": 0.0}
    assert config["lr_schedule"] == expected


def test_models_that_need_no_negatives_get_none(models, caplog):
    assert Config(models.ClosedForm)["train_neg_sample_args"] is None
    softmax = Config(models.NextItem)
    assert (softmax["train_neg_sample_args"], softmax["MODEL_INPUT_TYPE"]) == (None, InputType.POINTWISE)
    pairwise = softmax.replace(loss_type="BPR")
    assert (pairwise["train_neg_sample_args"]["sample_num"], pairwise["MODEL_INPUT_TYPE"]) == (1, InputType.PAIRWISE)
    assert not caplog.records


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"metrics": ["NDCG", "mrr"], "topk": [5, 10]}, "MRR@10"),
        ({"metrics": ["NDCG", "Hit"], "topk": [5, 10]}, "NDCG@10"),
        ({"topk": [50, 20]}, "Recall@20"),
        ({"metrics": ["RMSE"]}, "RMSE"),
        ({"topk": 20, "valid_metric": "ndcg@20"}, "ndcg@20"),
    ],
)
def test_default_valid_metric_follows_metrics_and_topk(models, settings, expected):
    assert Config(models.Pairs, config_dict=settings)["valid_metric"] == expected


def test_presets_give_way_to_the_user(models):
    assert not Config(models.Clicks, "ml-100k", config_dict={"normalize_field": ["age"]})["normalize_all"]
    assert Config(models.Pairs, config_dict={"save_dataset": False, "save_dataloaders": True})["save_dataset"]


def test_knowledge_models_load_the_graph(models):
    config = Config(models.Graph, "ml-100k")
    assert (list(config["load_col"]), config["MODEL_TYPE"]) == (["inter", "kg", "link"], ModelType.KNOWLEDGE)


def test_data_is_looked_for_under_data_path_and_demo_falls_back(models, tmp_path):
    def folder(name):
        return Path(Config(models.Pairs, name, config_dict={"data_path": tmp_path})["data_path"])

    assert (folder("ml-100k"), folder("demo")) == (tmp_path / "ml-100k", DEMO)
    (tmp_path / "demo").mkdir()
    assert folder("demo") == tmp_path / "demo"


def test_visible_devices_and_use_gpu_are_respected(models, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    config = Config(models.Pairs)
    assert config["device"] == torch.device("cuda:0")
    assert config.replace(gpu_id=1)["device"] == torch.device("cuda:1")
    assert config.replace(use_gpu=False)["device"] == config.replace(gpu_id="")["device"] == torch.device("cpu")
    with pytest.raises(ConfigError, match="CUDA_VISIBLE_DEVICES"):
        config.replace(gpu_id=4)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,6"


def test_reads_like_recboles_config(models):
    config = Config(models.Pairs)
    assert config["embedding_size"] == config.embedding_size == config.final_config_dict["embedding_size"] == 64
    assert ("device" in config, "absent" in config, config["absent"]) == (True, False, None)
    assert not hasattr(config, "absent")
    assert copy.deepcopy(config) == config != config.replace(seed=1)


def test_is_frozen(models):
    config = Config(models.Pairs)
    with pytest.raises(ConfigError, match=r"config\.replace\(epochs="):
        config["epochs"] = 1
    with pytest.raises(ConfigError, match="frozen"):
        config.epochs = 1
    config["eval_args"]["split"]["RS"].clear()
    config.final_config_dict["topk"].clear()
    config.to_dict()["metrics"].clear()
    config.replace(epochs=1)
    assert config == Config(models.Pairs)


def through_json(config):
    return Config(config.model_class, config_dict=json.loads(json.dumps(config.to_dict(), allow_nan=False)))


@pytest.mark.parametrize("dataset", ["demo", "ml-100k", "other"])
def test_settings_survive_json_without_a_warning(models, dataset, caplog):
    settings = {
        "clip_grad_norm": {"max_norm": 1, "norm_type": float("inf")},
        "lr_schedule": "linear",
        "embedding_tables": {"item_id": {"dtype": "float16"}},
        "discretization": {"price": {"method": "LD"}},
        "val_interval": {"rating": "[3,5]", "zip": ["007", "None"]},
        "gpu_id": "",
    }
    for model in vars(models).values():
        config = Config(model, dataset, config_dict=settings)
        assert through_json(config).final_config_dict == config.final_config_dict
    assert not caplog.records


@given(text=st.sampled_from(["None", "12", "[1]", "'a'", "true", "é😀"]) | st.text("01e.-[]{}'\"~: a", min_size=1))
def test_any_text_survives_json(models, text):
    quoted = json.dumps(text, ensure_ascii=False)
    config = Config(models.NoSchema, config_dict={"wandb_project": quoted, "note": quoted})
    assert config["wandb_project"] == config["note"] == text
    assert through_json(config) == config


@pytest.mark.parametrize("name", model_names())
def test_a_built_in_model_needs_only_its_name(name, caplog):
    config = Config(name.lower())
    assert (config["model"], config["dataset"], config.model_class) == (name, "demo", get_model(name))
    assert through_json(config) == config
    assert Config(type("Mine", (get_model(name),), {})).to_dict() == config.to_dict() | {"model": "Mine"}
    assert not caplog.records


def test_help_needs_no_torch():
    program = """
import sys
from recframe.config import reference, zoo
reference.keys_by_topic(), zoo.model_names()
print(sorted({"torch", "numpy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from torch.testing import assert_close

from recframe.config.errors import ConfigError
from recframe.quick_start import objective_function, run_recframe
from recframe.trainer import Trainer


def scripted(run, scores, **settings):
    """Fits with these validation scores, and returns the steps at which they were asked for."""
    trainer, steps, remaining = Trainer(run.config.replace(**settings), run.model), [], iter(scores)
    trainer.evaluator.run = lambda *_: steps.append(trainer.progress.step) or {"mrr@10": next(remaining)}
    return steps, trainer.fit(run.train, run.valid, saved=False)[0]


@pytest.mark.parametrize(
    ("settings", "steps", "best"),
    [
        ({"stopping_step": 1}, [3, 6, 9, 12, 15, 18], 2),  # a tie counts as a gain
        ({"stopping_step": 0, "valid_metric_bigger": False}, [3, 6], 1),
        ({"epochs": 5, "eval_step": 2}, [6, 12, 15], 2),
        ({"epochs": 2, "eval_every_steps": 4}, [4, 6], 2),
        ({"max_steps": 4}, [3, 4], 2),
        ({"epochs": 2, "accumulate_steps": 2}, [2, 4], 2),
        ({"epochs": 2, "eval_step": 0}, [], None),
    ],
)
def test_when_validation_happens_and_training_stops(prepare, settings, steps, best):
    assert scripted(prepare(train_batch_size=12_000), [1, 2, 0, 2, 1, 1, 9], **settings) == (steps, best)


@pytest.mark.parametrize("saved", [True, False])
def test_lightgcn_gives_the_best_result_again_after_training_on(prepare, saved):
    run = prepare("LightGCN", epochs=3, learning_rate=0.01, valid_metric_bigger=False)  # so the first epoch is best
    trainer, seen = Trainer(run.config, run.model), []
    score, best = trainer.fit(run.train, run.valid, saved=saved, callback_fn=lambda *call: seen.append(call))
    assert [epoch for epoch, _ in seen] == [0, 1, 2] and score == seen[0][1] < seen[2][1]
    assert trainer.evaluate(run.valid, load_best_model=False)["mrr@10"] == seen[2][1]
    assert trainer.evaluate(run.valid) == best


def test_validation_changes_nothing_in_training(prepare):
    weights = []
    for steps in (None, 3):
        run = prepare("DeepFM", epochs=1, eval_every_steps=steps)
        Trainer(run.config, run.model).fit(run.train, run.valid)
        weights.append(run.model.state_dict())
    assert_close(*weights, rtol=0, atol=0)


def test_without_a_validation_file_the_last_weights_are_tested(quiet, presplit):
    data = presplit(train="u a, u b, u c, v b, v c", test="v a")
    result = run_recframe("SASRec", config_dict=quiet | data | {"epochs": 2})
    assert (result["best_valid_score"], result["test_result"]["hit@10"]) == (None, 1)
    assert Path(result["checkpoint"]).name == "step-2"


def test_a_run_writes_its_log_and_tensorboard_events(quiet):
    result = run_recframe("BPR", config_dict=quiet | {"epochs": 2, "log_tensorboard": True})
    folder = Path(result["checkpoint"]).parent
    log = (folder / "log.txt").read_text()
    assert all(log.count(text) == 1 for text in ("43,007 interactions", "epoch 2  loss", "test  recall@10"))
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.step for event in events.Tensors("train/loss")] == [18, 36]
    assert events.Tensors("test/ndcg@10")[0].tensor_proto.float_val[0] == pytest.approx(
        result["test_result"]["ndcg@10"]
    )


def test_wandb_gets_the_config_and_the_numbers(quiet, monkeypatch):
    logged, started = {}, []
    fake = SimpleNamespace(log=lambda values, step: logged.update(values), finish=lambda: started.append("finished"))
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=lambda **kw: started.append(kw) or fake))
    settings = quiet | {"model": "BPR", "epochs": 1, "log_wandb": True, "wandb_project": "mine"}
    result = objective_function(settings, saved=False)
    assert (started[0]["project"], started[0]["config"]["epochs"], started[-1]) == ("mine", 1, "finished")
    assert (result["model"], logged["test/hit@10"]) == ("BPR", result["test_result"]["hit@10"])
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ConfigError, match="pip install wandb"):
        objective_function(settings)

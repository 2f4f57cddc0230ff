"""The tests that every model must pass. For your own, in a pytest file:

class TestMyModel(ModelContract):
    model = MyModel
    settings = {"learning_rate": 0.01}
    floor = 0.15
"""

import atexit
import shutil
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.testing import assert_close

from recframe.config import Config
from recframe.config.bundled import DEMO
from recframe.config.config import local_launch
from recframe.config.enums import ModelType
from recframe.data import create_dataset, data_preparation
from recframe.data.ragged import Ragged
from recframe.distributed.launch import Ranks
from recframe.evaluator.scoring import Scorer
from recframe.model.abstract_recommender import AbstractRecommender
from recframe.quick_start import load_data_and_model, run_recframe
from recframe.trainer import Trainer
from recframe.trainer.checkpoint import Checkpoint
from recframe.trainer.random_state import init_seed
from recframe_kernels import ShardedTensor
from recframe_kernels.sharding.placement import SCHEMES
from recframe_kernels.tables.dense import tables_in

_QUIET = {"log_tensorboard": False, "show_progress": False, "state": "WARNING"}
_GROUPS: dict[int, Ranks] = {}


def ranks(count: int) -> Ranks:
    """A process group that all tests share. `ranks(2).run(function)` gives each rank's result."""
    if count not in _GROUPS or not _GROUPS[count].is_running:
        _GROUPS[count] = Ranks(local_launch(count))
        atexit.register(_GROUPS[count].close)
    return _GROUPS[count]


def gathered(state: dict[str, Any]) -> dict[str, Any]:
    """A copy of a `state_dict` with whole tables, on the CPU."""
    whole: dict[str, Any] = {key: v.gather() if isinstance(v, ShardedTensor) else v for key, v in state.items()}
    return {key: value.to("cpu", copy=True) for key, value in whole.items()}


class ModelContract:
    model: ClassVar[type[AbstractRecommender]]
    settings: ClassVar[dict[str, Any]] = {}
    epochs: ClassVar[int] = 3  # on the demo data, after which the test NDCG@10, or a click model's AUC, must pass
    floor: ClassVar[float]

    def run(self, folder: Path, **settings: Any) -> dict[str, Any]:
        quiet = {"checkpoint_dir": str(folder), **_QUIET}
        return run_recframe(self.model, config_dict={**quiet, "max_steps": 3, **self.settings, **settings})

    def weights(self, folder: Path, **settings: Any) -> dict[str, Tensor]:
        return Checkpoint(self.run(folder, **settings)["checkpoint"]).load("model")["weights"]

    def test_it_learns(self, tmp_path: Path) -> None:
        result = self.run(tmp_path, epochs=self.epochs, max_steps=None)["test_result"]
        reached = result["auc" if self.model.type is ModelType.CONTEXT else "ndcg@10"]
        assert reached > self.floor, f"{reached} after {self.epochs} epochs is not above {self.floor}"

    def test_predict_agrees_with_ranking(self, tmp_path: Path) -> None:
        config, model, dataset, _, _, test_data = load_data_and_model(self.run(tmp_path)["checkpoint"], self.model)
        users, items = test_data.dataset.column(dataset.uid_field)[:4].long(), torch.arange(1, dataset.item_num, 7)
        queries = test_data.queries_of(users).interaction
        pairs = queries.repeat_interleave(len(items))
        pairs.update(test_data.rows.items(items.repeat(len(users))))
        scorer = Scorer(model, test_data.rows, dataset.item_num, 64, config["device"])
        with model.scoring():
            predicted = model.predict(pairs.to(config["device"])).view(len(users), -1).float().cpu()
            everything = torch.cat(list(scorer.catalogue(queries))).cpu()
            best, _ = scorer.best(queries, 5, Ragged.from_lengths(items[:0], torch.zeros_like(users)))
            lists = Ragged(items.repeat(len(users)), torch.arange(len(users) + 1) * len(items))
            sampled = scorer.candidates(queries, lists).view(len(users), -1)
        assert predicted.std() > 0, "every score is the same"
        assert_close(everything[:, items], predicted)
        assert_close(sampled, predicted)
        assert_close(best, everything.topk(5).values)

    def test_a_loaded_model_gives_the_saved_ones_result(self, tmp_path: Path) -> None:
        result = self.run(tmp_path)
        config, model, _, _, valid_data, _ = load_data_and_model(result["checkpoint"], self.model)
        assert_close(Trainer(config, model).evaluate(valid_data), result["best_valid_result"], rtol=0, atol=0)

    def test_a_seed_repeats(self, tmp_path: Path) -> None:
        assert_close(self.weights(tmp_path), self.weights(tmp_path), rtol=0, atol=0)

    def test_no_held_out_row_reaches_it(self, tmp_path: Path) -> None:
        """Two data sets share their training file. The second's other rows go to other users, with other ratings."""
        header, *lines = (DEMO / "demo.inter").read_text("utf-8").splitlines()
        rows = sorted((line.split("\t") for line in lines), key=lambda row: float(row[3]))
        train, held_out = rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]
        changed = [[other[0], row[1], "5", *row[3:]] for row, other in zip(held_out, held_out[::-1], strict=True)]
        weights = []
        for name, rest in (("first", held_out), ("second", changed)):
            folder = shutil.copytree(DEMO, tmp_path / name / "demo", ignore=shutil.ignore_patterns("*.inter"))
            for part, part_rows in (("train", train), ("valid", rest[::2]), ("test", rest[1::2])):
                (folder / f"demo.{part}.inter").write_text("\n".join([header, *map("\t".join, part_rows)]), "utf-8")
            files = {"data_path": str(folder.parent), "benchmark_filename": ["train", "valid", "test"]}
            weights.append(self.weights(tmp_path, **files))
        assert_close(*weights, rtol=0, atol=0)

    def test_ranks_take_one_ranks_step(self, tmp_path: Path) -> None:
        """Under SGD at rate 1, what a step takes from the weights is their gradient. Dropout is off."""
        settings = {"checkpoint_dir": str(tmp_path), **_QUIET, **self.settings, "learner": "sgd", "learning_rate": 1}
        config = Config(self.model, config_dict=settings)
        settings |= {key: 0.0 for key in config if "dropout" in key and isinstance(config[key], float)}
        settings["use_gpu"] = torch.cuda.device_count() >= 3
        (expected, has_tables), (nudged, _) = (_first_steps(self.model, settings, flag) for flag in (False, True))
        for count in (2, 3):
            for sharding in SCHEMES if has_tables else ["auto"]:
                for steps, _ in ranks(count).run(_first_steps, self.model, settings | {"sharding": sharding}):
                    for batch in expected:
                        case = f"{batch} batch, {count} ranks, {sharding}"
                        _assert_same_step(steps[batch], expected[batch], nudged[batch], case)


class _Step(NamedTuple):
    loss: float
    start: dict[str, Tensor]
    change: dict[str, Tensor]


def _first_steps(
    model_class: type[AbstractRecommender], settings: dict[str, Any], nudged: bool = False
) -> tuple[dict[str, _Step], bool]:
    """A new model's step on each of three kinds of batch, and whether it has tables."""
    steps, dataset = {}, create_dataset(Config(model_class, config_dict=settings))
    for name, size, position in (("a full", 256, 0), ("the last", 253, -1), ("a tiny", 2, 0)):
        config = Config(model_class, config_dict=settings | {"train_batch_size": size})
        data = data_preparation(config, dataset)[0]
        init_seed(config["seed"])
        data.model = model = model_class(config, data.dataset)
        for layer in (layer for layer in model.modules() if isinstance(layer, nn.Dropout)):
            layer.p = 0.0
        for parameter in model.parameters() if nudged else ():
            parameter.data.copy_(parameter.nextafter(torch.randn_like(parameter)))
        trainer = Trainer(config, model)
        start, is_fitted = gathered(model.state_dict()), config["MODEL_TYPE"] is ModelType.TRADITIONAL
        loss = (
            trainer.train_epoch(data) if is_fitted else trainer.train_step(next(data.batches(0, position % len(data))))
        )
        change = {key: end.double() - start[key].double() for key, end in gathered(model.state_dict()).items()}
        steps[name] = _Step(float(loss), start, {key: part for key, part in change.items() if part.numel()})
        if is_fitted:
            break
    return steps, bool(tables_in(model))


def _assert_same_step(step: _Step, expected: _Step, nudged: _Step, case: str) -> None:
    """`nudged` started from weights that differ in their last bit."""
    assert_close(step.start, expected.start, rtol=0, atol=0, msg=lambda text: f"{case}: another start. {text}")
    assert abs(step.loss - expected.loss) <= 1e-5 * abs(expected.loss), f"{case}: loss {step.loss}, not {expected.loss}"
    for key, change in expected.change.items():
        error, most = _largest(step.change[key] - change), _largest(change)
        # Sums that cancel, as for a bias before a batch norm, leave only rounding. The nudge shows how much.
        cancelled = min(4 * _largest(nudged.change[key] - change), 1e-4 * max(map(_largest, expected.change.values())))
        read_back = 2e-7 * _largest(expected.start[key].double())  # the precision of the weights themselves
        assert error <= 1e-4 * most + cancelled + read_back, f"{case}: {key} moves {most:.3g}, but is {error:.3g} off"


def _largest(values: Tensor) -> float:
    return values.abs().max().item()

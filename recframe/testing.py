"""The tests that every model must pass. For your own, in a pytest file:

class TestMyModel(ModelContract):
    model = MyModel
    settings = {"learning_rate": 0.01}
    floor = 0.15
"""

import shutil
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch.testing import assert_close

from recframe.config.bundled import DEMO
from recframe.config.enums import ModelType
from recframe.data.ragged import Ragged
from recframe.evaluator.scoring import Scorer
from recframe.model.abstract_recommender import AbstractRecommender
from recframe.quick_start import load_data_and_model, run_recframe
from recframe.trainer import Trainer
from recframe.trainer.checkpoint import Checkpoint


class ModelContract:
    model: ClassVar[type[AbstractRecommender]]
    settings: ClassVar[dict[str, Any]] = {}
    epochs: ClassVar[int] = 3  # on the demo data, after which the test NDCG@10, or a click model's AUC, must pass
    floor: ClassVar[float]

    def run(self, folder: Path, **settings: Any) -> dict[str, Any]:
        quiet = {"checkpoint_dir": str(folder), "log_tensorboard": False, "show_progress": False, "state": "WARNING"}
        return run_recframe(self.model, config_dict={**quiet, "max_steps": 3, **self.settings, **settings})

    def weights(self, folder: Path, **settings: Any) -> dict[str, torch.Tensor]:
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

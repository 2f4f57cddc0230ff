"""A whole run in one call, and saved runs brought back."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

from recframe import startup  # noqa: F401
from recframe.config import Config
from recframe.data import Dataset, EvalDataLoader, TrainDataLoader, create_dataset, data_preparation
from recframe.evaluator import Evaluator
from recframe.model.abstract_recommender import AbstractRecommender
from recframe.serving import Recommender
from recframe.trainer import Trainer
from recframe.trainer.checkpoint import Checkpoint
from recframe.trainer.random_state import init_seed
from recframe.trainer.reporting import describe, held_log, init_logger, logging_to
from recframe.trainer.restoring import check_same_data, load_model_state
from recframe_kernels import backend_for

logger = logging.getLogger(__name__)

FilePath = str | os.PathLike[str]
_KERNELS = {"cpu": "numba", "cuda": "Triton", "reference": "plain PyTorch"}


def run_recframe(
    model: str | type[AbstractRecommender] | None = None,
    dataset: str | None = None,
    config_file_list: Iterable[FilePath] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    saved: bool = True,
    *,
    resume: FilePath | None = None,
    command_line: Iterable[str] | None = None,
) -> dict[str, Any]:
    """Train a model, given by name or as a class, and test its best weights.

    `resume` is a run folder or a checkpoint; its settings apply unless others are given. The result has the keys
    `best_valid_score`, `valid_score_bigger`, `best_valid_result`, `test_result` and `checkpoint`.
    """
    init_logger()
    stored = Checkpoint(resume, pointer="last").index["config"] if resume else None
    config = Config(model, dataset, config_file_list, config_dict, command_line=command_line, stored=stored)
    init_logger(config)
    return _run(config, saved, resume, verbose=True)


def objective_function(
    config_dict: Mapping[str, Any] | None = None, config_file_list: Iterable[FilePath] | None = None, saved: bool = True
) -> dict[str, Any]:
    """One quiet trial of a search: the result of `run_recframe`, and the name of the `model`."""
    config = Config(config_file_list=config_file_list, config_dict=config_dict)
    return {"model": config["model"], **_run(config, saved, None, verbose=False)}


def load_data_and_model(
    model_file: FilePath, model: type[AbstractRecommender] | None = None
) -> tuple[Config, AbstractRecommender, Dataset, TrainDataLoader, EvalDataLoader, EvalDataLoader]:
    """A checkpoint's config and model, with its data read again and split as before. `model` is a user's own class."""
    checkpoint = Checkpoint(model_file)
    config = Config(model, stored=checkpoint.index["config"])
    dataset = create_dataset(config)
    check_same_data(checkpoint, dataset)
    loaders = data_preparation(config, dataset)
    loaded = _build_model(config, loaders[0].dataset)
    load_model_state(loaded, checkpoint.load("model"), config["device"])
    return config, loaded, dataset, *loaders


def load_recommender(checkpoint: FilePath, model: type[AbstractRecommender] | None = None) -> Recommender:
    """A recommender on raw ids, which needs no data file. `model` is a user's own class."""
    return Recommender(checkpoint, model)


def _run(config: Config, saved: bool, resume: FilePath | None, verbose: bool) -> dict[str, Any]:
    say, show_progress = logger.info if verbose else logger.debug, verbose and config["show_progress"]
    Evaluator(config)  # so that a wrong metric is refused before the data loads
    with held_log() as early_records:
        dataset = create_dataset(config)
        train_data, valid_data, test_data = data_preparation(config, dataset)
        say("%s", dataset)
        model = _build_model(config, train_data.dataset)
        size, device = sum(parameter.numel() for parameter in model.parameters()), config["device"]
        say(
            "%s: %s parameters on %s, with %s kernels",
            config["model"],
            f"{size:,}",
            device,
            _KERNELS[backend_for(device)],
        )
        trainer = Trainer(config, model)
        if resume:
            trainer.resume_checkpoint(resume)
    with logging_to(trainer.run.path, early_records):
        say("Writing to %s", trainer.run.path)
        score, best_result = trainer.fit(train_data, valid_data, verbose, saved, show_progress)
        test_result = trainer.evaluate(test_data, show_progress=show_progress)
        for name, result in (("best valid", best_result), ("test", test_result)):
            if result:
                say("%s  %s", name, describe(result))
    return {
        "best_valid_score": score,
        "valid_score_bigger": trainer.evaluator.bigger_is_better,
        "best_valid_result": best_result,
        "test_result": test_result,
        "checkpoint": trainer.saved_model_file,
    }


def _build_model(config: Config, train: Dataset) -> AbstractRecommender:
    init_seed(config["seed"], config["reproducibility"])
    return config.model_class(config, train).to(config["device"])

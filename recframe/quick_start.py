"""A whole run in one call, and saved runs brought back."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from recframe import startup
from recframe.config import Config
from recframe.config.config import launch_of, read_sources
from recframe.config.errors import ConfigError
from recframe.config.schema.processes import Launch
from recframe.data import Dataset, EvalDataLoader, TrainDataLoader, create_dataset, data_preparation
from recframe.distributed.job import join, naming_stalls
from recframe.evaluator import Evaluator
from recframe.evaluator.base_metric import AbstractMetric, register_metric, registered_metrics
from recframe.model.abstract_recommender import AbstractRecommender
from recframe.serving import Recommender
from recframe.trainer import Trainer
from recframe.trainer.checkpoint import Checkpoint
from recframe.trainer.random_state import init_seed
from recframe.trainer.reporting import describe, held_log, init_logger, logging_to
from recframe.trainer.restoring import (
    catalog_of,
    check_same_data,
    inherited_catalog,
    load_model_state,
    load_older_weights,
)
from recframe.trainer.sharding import plan_tables, table_memory
from recframe.trainer.tables import check_trainable, describe_tables
from recframe_kernels import Plan, backend_for
from recframe_kernels.tables.dense import tables_in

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
    continue_from: FilePath | None = None,
    command_line: Iterable[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model, given by name or as a class, and test its best weights.

    `resume` goes on with a run, and `continue_from` trains its best weights further, on data that may be newer. Either
    is a run folder or a checkpoint, whose settings apply unless others are given. Further keywords, such as `nproc=4`,
    join `config_dict`. The result has the keys `best_valid_score`, `valid_score_bigger`, `best_valid_result`,
    `test_result` and `checkpoint`.
    """
    if resume and continue_from:
        raise ConfigError("Give resume or continue_from, not both.")
    given = read_sources(config_file_list, {**(config_dict or {}), **settings}, command_line)

    def on_each_rank() -> dict[str, Any]:
        init_logger()
        source = resume or continue_from
        start = Checkpoint(source, "last" if resume else "best", shared=True) if source else None
        stored = start.index["config"] if start else None
        config = Config(model, dataset, stored=stored, already_read=given)
        init_logger(config)
        return _run(config, saved, True, start, resume)

    return _launched(launch_of(given), on_each_rank)


def objective_function(
    config_dict: Mapping[str, Any] | None = None, config_file_list: Iterable[FilePath] | None = None, saved: bool = True
) -> dict[str, Any]:
    """One quiet trial of a search: the result of `run_recframe`, and the name of the `model`."""
    given = read_sources(config_file_list, config_dict, None)

    def on_each_rank() -> dict[str, Any]:
        config = Config(already_read=given)
        return {"model": config["model"], **_run(config, saved, False)}

    return _launched(launch_of(given), on_each_rank)


def plan_run(
    model: str | type[AbstractRecommender] | None = None,
    dataset: str | None = None,
    config_file_list: Iterable[FilePath] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    command_line: Iterable[str] | None = None,
) -> Plan:
    """Where a run's tables would lie on `world_size` or `nproc` ranks, which need not be present."""
    config = Config(model, dataset, config_file_list, config_dict, command_line=command_line)
    built = _build_model(config, create_dataset(config).build()[0])
    if not tables_in(built):
        raise ConfigError(f"{config['model']} has no table to place.")
    return plan_tables(config, built, max(config["world_size"], config["nproc"]), table_memory(config, config["nproc"]))


def load_data_and_model(
    model_file: FilePath, model: type[AbstractRecommender] | None = None
) -> tuple[Config, AbstractRecommender, Dataset, TrainDataLoader, EvalDataLoader, EvalDataLoader]:
    """A checkpoint's config and model, with its data read again and split as before. `model` is a user's own class."""
    checkpoint = Checkpoint(model_file)
    config = Config(model, stored=checkpoint.index["config"])
    dataset = create_dataset(config, inherited_catalog(checkpoint))
    check_same_data(checkpoint, dataset)
    loaders = data_preparation(config, dataset)
    loaded = _build_model(config, loaders[0].dataset)
    load_model_state(loaded, checkpoint.open("model"), config["device"])
    return config, loaded, dataset, *loaders


def load_recommender(checkpoint: FilePath, model: type[AbstractRecommender] | None = None) -> Recommender:
    """A recommender on raw ids, which needs no data file. `model` is a user's own class."""
    return Recommender(checkpoint, model)


def _launched(launch: Launch, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Do the work in this process, which may be a rank of torchrun's, or in as many new ones as `launch` says."""
    with naming_stalls(lambda: "while they were starting"):
        in_job = join(launch.collective_timeout)
    if in_job and launch.ranks > 1:
        raise ConfigError("This process is a rank of a job already, as under torchrun: leave nproc and world_size out.")
    if launch.ranks == 1:
        return _on_rank(work, [])
    from recframe.distributed.launch import Ranks

    with Ranks(launch) as ranks:
        return ranks.run(_on_rank, work, registered_metrics())[0]


def _on_rank(work: Callable[[], dict[str, Any]], metrics: list[type[AbstractMetric]]) -> dict[str, Any]:
    for metric in metrics:
        register_metric(metric)
    with startup.older_objects_spared(), naming_stalls(lambda: "before training began"):
        return work()


def _run(
    config: Config, saved: bool, verbose: bool, start: Checkpoint | None = None, resume: FilePath | None = None
) -> dict[str, Any]:
    """`start` is the checkpoint to resume, or else to continue from."""
    say, show_progress = logger.info if verbose else logger.debug, verbose and config["show_progress"]
    Evaluator(config)  # so that a wrong metric is refused before the data loads
    check_trainable(config)
    with held_log() as early_records:
        dataset = create_dataset(config, (inherited_catalog if resume else catalog_of)(start) if start else None)
        train_data, valid_data, test_data = data_preparation(config, dataset)
        say("%s", dataset)
        model = _build_model(config, train_data.dataset)
        say("%s on %s, with %s kernels", config["model"], config["device"], _KERNELS[backend_for(config["device"])])
        for line in describe_tables(model):
            say("%s", line)
        trainer = Trainer(config, model)
        if resume:
            trainer.resume_checkpoint(resume)
        elif start:
            load_older_weights(model, start)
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

"""Whether the settings of the tables go together, and what a run says of its tables."""

from collections.abc import Iterator

import torch
from torch import nn

from recframe.config import Config
from recframe.config.errors import ConfigError, did_you_mean
from recframe.config.schema.tables import QUANTIZED
from recframe.distributed import world_size
from recframe_kernels import fbgemm
from recframe_kernels.memory import size_in_words
from recframe_kernels.optim.optimizer import check_fits_a_cache
from recframe_kernels.tables.base import outer_tables
from recframe_kernels.tables.dynamic import DynamicTable


def check_trainable(config: Config) -> None:
    """Refuse what cannot train. It needs no data."""
    entries, learner = config["embedding_tables"], config["table_learner"] or config["learner"]
    try:
        for name, entry in entries.items():
            if entry["kind"] in QUANTIZED:
                raise ValueError(
                    f"{entry['kind']} tables are not trained. Train dense ones, and run recframe quantize."
                )
            if entry["kind"] == "dynamic" and "cache" in entry:
                check_fits_a_cache(name, learner, config["weight_decay"])
                if world_size() > 1:
                    raise ValueError(f"Table {name!r} has a cache, which takes one process. Shard it without one.")
        if config["embedding_backend"] == "fbgemm":
            fbgemm.check_settings(
                learner, config["weight_decay"], [getattr(torch, e["dtype"]) for e in entries.values()]
            )
            fbgemm.import_fbgemm(config["device"])
    except (ValueError, ImportError) as error:
        raise ConfigError(str(error)) from None


def check_named_fields(config: Config, key: str, model: nn.Module) -> None:
    """`key` has an entry by field name, beside its default."""
    fields = {table.field for table in outer_tables(model)}
    for name in config[key].keys() - fields - {"default"}:
        raise ConfigError(f"{key} names {name}, which has no table.{did_you_mean(name, fields)}")


def check_named_tables(config: Config, model: nn.Module) -> None:
    entries = config["embedding_tables"]
    asked = [key for key in ("table_learner", "table_learning_rate") if config[key] is not None]
    asked += ["embedding_tables"] * (entries != {"default": {"kind": "dense", "dtype": "float32"}})
    asked += ["embedding_backend"] * (config["embedding_backend"] != "recframe")
    if asked and not any(outer_tables(model)):
        raise ConfigError(f"{asked[0]} is set, but {config['model']} has no table from make_table for it to act on.")
    check_named_fields(config, "embedding_tables", model)


def describe_tables(model: nn.Module) -> Iterator[str]:
    """A line for each table, and one for all. Compression is against dense float32 rows."""
    sizes = {table: (table.nbytes, 4 * table.num_embeddings * table.embedding_dim) for table in outer_tables(model)}
    for table, (size, dense) in sizes.items():
        shape = f"{table.num_embeddings:,} × {table.embedding_dim}"
        yield f"table {table.name}: {shape}, {table.kind} ({table.settings()}), {_size(size, dense)}"
    if len(sizes) > 1:
        yield f"all tables: {_size(*map(sum, zip(*sizes.values(), strict=True)))}"


def dynamic_counts(model: nn.Module) -> dict[str, dict[str, int]]:
    """For each dynamic table, its keys and what has happened to it since training began."""
    tables = (module for module in model.modules() if isinstance(module, DynamicTable))
    return {table.name: {"keys": table.map.size, **table.counts} for table in tables}


def _size(size: int, dense: int) -> str:
    return f"{size_in_words(size)}, compression {dense / size:,.1f}×"

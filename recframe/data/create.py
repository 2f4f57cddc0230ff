"""From a config to a data set that is already split, through the cache."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from recframe.config.errors import DataError
from recframe.data import cache
from recframe.data.catalog import Catalog
from recframe.data.dataset import Dataset
from recframe.data.fields import Fields
from recframe.data.histories import Histories
from recframe.data.knowledge import KnowledgeBasedDataset
from recframe.data.packing import PARTS, REST, unpack
from recframe.data.ragged import Columns, Ragged, cat_columns
from recframe.data.spec import DataSpec
from recframe.distributed import join

if TYPE_CHECKING:
    from recframe.config import Config

logger = logging.getLogger(__name__)


class WholeDataset(Dataset):
    """Every row that passed the filters, in the files' order. Only the parts are stored."""

    def __init__(self, meta: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
        Fields.__init__(self, Catalog(meta, tensors))
        self.histories = self._counted = self._items_by_user = None
        self._tensors = tensors
        self._parts = self._load_part("train"), self._load_part("valid"), self._load_part("test")

    def _load_part(self, part: str) -> Dataset:
        tensors, names = self._tensors, self.catalog.meta["columns"]
        histories = counted = items_by_user = None
        if self.catalog.spec.is_sequential:
            events = unpack(f"{part}/events", names, tensors)
            histories = Histories(events, tensors[f"{part}/starts"], tensors[f"{part}/targets"])
            counted = events if part == "train" else None
        if self.uid_field is not None:
            items_by_user = Ragged(tensors[f"{part}/items"], tensors[f"{part}/item_offsets"])
        kind = KnowledgeBasedDataset if self.catalog.spec.has_graph else Dataset
        return kind(self.catalog, unpack(part, names, tensors), histories, counted=counted, items_by_user=items_by_user)

    def build(self) -> tuple[Dataset, Dataset, Dataset]:
        """The training, validation and test parts. One that the split lacks is empty."""
        return self._parts

    def __len__(self) -> int:
        return len(self._tensors["positions"])

    @cached_property
    def columns(self) -> Columns:  # type: ignore[override]
        names, order = self.catalog.meta["columns"], torch.argsort(self._tensors["positions"])
        blocks = [unpack(block, names, self._tensors) for block in (*PARTS, REST)]
        return {name: cat_columns([block[name] for block in blocks])[order] for name in names}

    def __repr__(self) -> str:
        return f"{super().__repr__()}; split {' / '.join(f'{len(part):,}' for part in self._parts)}"


class WholeKnowledgeDataset(WholeDataset, KnowledgeBasedDataset):
    pass


def create_dataset(config: Config, earlier: Catalog | None = None) -> WholeDataset:
    """Read, filter, encode, split and transform the data set that `config` names.

    With the catalog of `earlier` data, its tokens keep their ids, new ones follow, and floats are scaled as they were.
    """
    spec = DataSpec.from_config(config)
    files = spec.locate_files(Path(config["data_path"]))
    paths = [path for group in files.values() for path in group]
    stamps = _stamps(paths)
    hashes = cache.hash_files(paths)
    is_cached = config["save_dataset"]  # save_dataloaders turns it on too
    folder = config["dataset_save_path"] or Path(config["checkpoint_dir"], "cache")
    path = cache.entry_path(Path(folder), spec, hashes | ({"earlier": earlier.digest()} if earlier else {}))
    # The first of a machine's ranks to come prepares the data. The others wait, and then map its file.
    with (
        cache.locked(path) if join(config["collective_timeout"]) and is_cached and not path.exists() else nullcontext()
    ):
        entry = cache.load(path) if is_cached else None
        if entry is None:
            from recframe.data.prepare.pipeline import prepare  # imports pyarrow, which a cached run does without

            entry = prepare(spec, files, hashes, earlier)
            if stamps != _stamps(paths):
                raise DataError(f"A file in {config['data_path']} changed while it was being read; run again")
            if is_cached:
                cache.save(path, entry)
    for level, note in entry[0]["notes"]:
        logger.log(level, note)
    return (WholeKnowledgeDataset if spec.has_graph else WholeDataset)(*entry)


def _stamps(paths: list[Path]) -> list[tuple[int, int]]:
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, paths)]

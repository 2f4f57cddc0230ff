"""What all parts of a data set share: fields, vocabularies and side tables."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from recframe.config.enums import FeatureSource, FeatureType
from recframe.data.interaction import Interaction
from recframe.data.packing import pack, unpack
from recframe.data.ragged import Column, Columns, Ragged
from recframe.data.spec import DataSpec
from recframe.data.vocabulary import Vocabulary

_SOURCES = {source.value: source for source in FeatureSource}


def widen(column: Tensor) -> Tensor:
    """A stored column in the dtype that models read. The only int64 columns in store are times."""
    return column.long() if column.dtype == torch.int32 else column.float()


class Catalog:
    """Built from the pair that `describe` returns, so a checkpoint can restore it without the data files."""

    def __init__(self, meta: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self.meta = meta
        self.spec = DataSpec(**meta["spec"])
        fields = meta["fields"].items()
        self.field2type = {name: FeatureType(field["type"]) for name, field in fields}
        self.field2source = {name: _SOURCES.get(field["source"], field["source"]) for name, field in fields}
        self.field2seqlen: dict[str, Any] = {name: field["seqlen"] for name, field in fields}
        self.tables = {name: unpack(f"tables/{name}", names, tensors) for name, names in meta["tables"].items()}
        self.spaces = {
            space: Vocabulary(Ragged(tensors[f"tokens/values/{space}"], tensors[f"tokens/offsets/{space}"]), num_seen)
            for space, num_seen in meta["num_seen"].items()
        }
        self.vocabularies = {name: self.spaces[field["space"]] for name, field in fields if field["space"]}
        self._interactions: dict[str, Interaction] = {}
        if self.spec.is_sequential:
            self._add_history_fields()

    def _add_history_fields(self) -> None:
        """For each field with a history, `<field>_list`; and the field that holds the histories' lengths."""
        spec = self.spec
        for field in self.meta["history_fields"]:
            name, width = field + spec.LIST_SUFFIX, spec.MAX_ITEM_LIST_LENGTH
            is_list = self.field2type[field] in (FeatureType.TOKEN_SEQ, FeatureType.FLOAT_SEQ)
            self.field2type[name] = FeatureType.TOKEN_SEQ if field in self.vocabularies else FeatureType.FLOAT_SEQ
            self.field2source[name] = FeatureSource.INTERACTION
            self.field2seqlen[name] = (width, self.field2seqlen[field]) if is_list else width
            if field in self.vocabularies:
                self.vocabularies[name] = self.vocabularies[field]
        self.field2type[spec.ITEM_LIST_LENGTH_FIELD] = FeatureType.TOKEN
        self.field2source[spec.ITEM_LIST_LENGTH_FIELD] = FeatureSource.INTERACTION
        self.field2seqlen[spec.ITEM_LIST_LENGTH_FIELD] = 1

    def dense(self, field: str, column: Column, rows: Tensor | None = None) -> Tensor:
        """Rows of a column (default all) as int64 or float32, with lists padded to the field's longest."""
        if isinstance(column, Ragged):
            return widen(column.padded(rows, self.field2seqlen[field]))
        return widen(column if rows is None else column.index_select(0, rows))

    def to_interaction(self, columns: Columns, rows: Tensor | None = None) -> Interaction:
        return Interaction({field: self.dense(field, column, rows) for field, column in columns.items()})

    def feat(self, table: str) -> Interaction | None:
        """A side table as an Interaction, built on first use; None if it was not loaded."""
        if table in self.tables and table not in self._interactions:
            self._interactions[table] = self.to_interaction(self.tables[table])
        return self._interactions.get(table)

    def growth(self) -> dict[str, int]:
        """For data that continues older data, the ids that each token field has gained since the oldest."""
        first, now = self.meta.get("first_seen", {}), self.meta["num_seen"]
        spaces = {name: field["space"] for name, field in self.meta["fields"].items()}
        return {name: now[space] - first[space] for name, space in spaces.items() if space in first}

    def digest(self) -> str:
        """A hash of what later data inherits: the vocabularies and the transforms."""
        inherited = [self.meta.get(key) for key in ("num_seen", "first_seen", "transforms")]
        digest = hashlib.sha256(json.dumps(inherited, sort_keys=True).encode())
        for _, vocabulary in sorted(self.spaces.items()):
            digest.update(vocabulary.utf8.offsets.numpy().data)
            digest.update(vocabulary.utf8.values.numpy().data)
        return digest.hexdigest()

    def describe(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = pack("tokens", {space: vocabulary.utf8 for space, vocabulary in self.spaces.items()})
        for name, columns in self.tables.items():
            tensors |= pack(f"tables/{name}", columns)
        return self.meta, tensors

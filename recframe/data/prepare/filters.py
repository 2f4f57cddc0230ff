"""Drop rows, in RecBole's order of filters. Each drop is counted, with its reason."""

import logging
from typing import Any

import numpy as np
import pyarrow.compute as pc

from recframe.config.enums import FeatureType
from recframe.config.errors import DataError
from recframe.config.intervals import parse_intervals
from recframe.data.arrays import occurs, stable_order, starts_run
from recframe.data.prepare.arrow import strings, to_numpy
from recframe.data.prepare.tables import Data, num_rows

_OPEN = (None, "[0,inf)")
_FILTER_KEYS = (
    "rm_dup_inter",
    "val_interval",
    "user_inter_num_interval",
    "item_inter_num_interval",
    "entity_kg_num_interval",
    "relation_kg_num_interval",
)


def filter_rows(data: Data) -> None:
    spec = data.spec
    _drop_incomplete(data)
    for suffix, field in _side_tables(data):
        data.keep(suffix, is_first(data.tables[suffix][field].values), f"repeated {field}", logging.WARNING)
    active = [key for key in _FILTER_KEYS if getattr(spec, key) and getattr(spec, key) not in _OPEN]
    if spec.benchmark_filename:
        if active:
            data.notes.append((logging.WARNING, f"Pre-split files are not filtered: ignored {', '.join(active)}"))
        return
    if not data.uid and (needing_ids := [key for key in active if "inter" in key.split("_")]):
        raise DataError(f"{needing_ids[0]} needs user and item columns, and {spec.dataset} has none")
    if spec.rm_dup_inter:
        _drop_repeats(data)
    for field, allowed in (spec.val_interval or {}).items():
        _filter_by_value(data, field, allowed)
    if spec.filter_inter_by_user_or_item:
        for suffix, field in _side_tables(data):
            listed = occurs(data.tables[suffix][field].values, data.size(field))
            data.keep("inter", listed[data.inter[field].values], f"{field} is not in the .{suffix} file")
    _filter_by_degree(data)


def is_first(keys: np.ndarray) -> np.ndarray:
    """Whether each key occurs there for the first time."""
    order = stable_order(keys)
    return occurs(order[starts_run(keys[order])], len(keys))


def _side_tables(data: Data) -> list[tuple[str, str]]:
    return [(suffix, field) for suffix, field in (("user", data.uid), ("item", data.iid)) if suffix in data.tables]


def _drop_incomplete(data: Data) -> None:
    """A made-up id, time or label would be worse than no row."""
    for suffix, fields in data.required.items():
        for field in fields:
            data.keep(suffix, ~data.tables[suffix][field].is_missing(), f"no {field}", logging.WARNING)


def _drop_repeats(data: Data) -> None:
    spec = data.spec
    has_time = spec.TIME_FIELD in data.inter
    order = stable_order(data.times) if has_time else np.arange(num_rows(data.inter))
    ranked = order if spec.rm_dup_inter == "first" else order[::-1]
    pairs = data.users.astype(np.int64) * data.size(data.iid) + data.items
    kept = occurs(ranked[is_first(pairs[ranked])], len(pairs))
    if (
        has_time and spec.TIME_FIELD not in data.unnamed
    ):  # RecBole leaves these rows sorted, which ids and splits follow
        data.reorder("inter", order)
        kept = kept[order]
    data.keep("inter", kept, f"repeated user and item (rm_dup_inter: {spec.rm_dup_inter})")


def _filter_by_value(data: Data, field: str, allowed: Any) -> None:
    for suffix in data.holders(field, "val_interval"):
        cells = data.tables[suffix][field]
        if cells.type is FeatureType.FLOAT and isinstance(allowed, str):
            kept = parse_intervals(allowed).contains(cells.values) & ~cells.is_missing()
        elif cells.type is FeatureType.TOKEN and isinstance(allowed, list):
            found = pc.index_in(data.tokens[data.space_of[field]], value_set=strings([str(token) for token in allowed]))
            kept = (to_numpy(found, -1) >= 0)[cells.values]
        else:
            raise DataError(
                "val_interval takes an interval such as '[3,inf)' for a float column and a list for a token column; "
                f"{field} is a {cells.type.value} column and was given {allowed!r}"
            )
        data.keep(suffix, kept, f"{field} is not in {allowed} (val_interval)")


def _filter_by_degree(data: Data) -> None:
    spec = data.spec
    limits = [([data.uid], spec.user_inter_num_interval), ([data.iid], spec.item_inter_num_interval)]
    banned = prune(data, "inter", limits, "interactions")
    for suffix, field in _side_tables(data):
        if field in banned:
            data.keep(suffix, ~banned[field][data.tables[suffix][field].values], f"outside {suffix}_inter_num_interval")


def prune(data: Data, suffix: str, limits: list[tuple[list[str], str | None]], noun: str) -> dict[str, np.ndarray]:
    """Drop the rows of every id whose count of rows is outside its interval, again and again until none is.

    A limit is (the fields whose occurrences add up, an interval). Returns the banned codes under each first field.
    """
    rules = [(fields, text, parse_intervals(text)) for fields, text in limits if text and text not in _OPEN]
    banned = {fields[0]: np.zeros(data.size(fields[0]), bool) for fields, _, _ in rules}
    if not rules:
        return banned
    table = data.tables[suffix]
    rows = np.arange(num_rows(table))
    while True:
        dropped = np.zeros(len(rows), bool)
        for fields, _, allowed in rules:
            columns, bans = [table[field].values[rows] for field in fields], banned[fields[0]]
            counts = sum(np.bincount(ids, minlength=len(bans)) for ids in columns)
            bans |= ((counts > 0) & ~allowed.contains(counts)) | (counts < allowed.lowest)
            for ids in columns:
                dropped |= bans[ids]
        if not dropped.any():
            break
        rows = rows[~dropped]
    wishes = " and ".join(f"{text} per {' or '.join(fields)}" for fields, text, _ in rules)
    data.keep(suffix, occurs(rows, num_rows(table)), f"{noun} must number {wishes}")
    return banned

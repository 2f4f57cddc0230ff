"""Read every file into columns, with one set of codes for the fields of each id space."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from recframe.config.enums import FeatureType
from recframe.config.errors import DataError
from recframe.data.prepare.arrow import merge_dictionaries
from recframe.data.prepare.atomic import AtomicFile, Piece, Wanted
from recframe.data.prepare.columns import choose_columns, has_given_histories, require
from recframe.data.prepare.tables import PART, Cells, Data, in_threads
from recframe.data.spec import DataSpec

Pieces = dict[str, list[Piece]]


def read(spec: DataSpec, paths: dict[str, list[Path]]) -> Data:
    files = {suffix: [AtomicFile(path, spec) for path in group] for suffix, group in paths.items()}
    data = Data(spec)
    _find_ids(data, files)
    wanted = {suffix: choose_columns(data, suffix, group[0]) for suffix, group in files.items()}
    _assign_spaces(data, wanted, has_given_histories(data, files["inter"][0]))
    pieces = {suffix: _read_files(data, files[suffix], columns) for suffix, columns in wanted.items()}
    data.tables = {suffix: dict.fromkeys(columns, Cells(np.zeros(0))) for suffix, columns in pieces.items()}

    def assemble(places: list[tuple[str, str]]) -> None:
        """Join the pieces of one float column, or of all the columns of one id space."""
        groups = [pieces[suffix].pop(name) for suffix, name in places]
        if dictionaries := [tokens for group in groups for _, tokens in group if tokens is not None]:
            data.tokens[data.space_of[places[0][1]]], codes = merge_dictionaries(dictionaries)
            for (cells, _), new_codes in zip((piece for group in groups for piece in group), codes, strict=True):
                cells.values = new_codes.take(cells.values)
        for (suffix, name), group in zip(places, groups, strict=True):
            data.tables[suffix][name] = _concatenate([cells for cells, _ in group])

    jobs = defaultdict(list)
    for suffix, table in data.tables.items():
        for name in table:
            jobs[data.space_of.get(name, name)].append((suffix, name))
    in_threads(assemble, jobs.values())
    _reread_long_times(data, files["inter"])
    _cut_lists(data)
    return data


def _find_ids(data: Data, files: dict[str, list[AtomicFile]]) -> None:
    """Click data may lack a user or an item column; the other is then a feature like any other."""
    spec = data.spec
    uid, iid = spec.USER_ID_FIELD, spec.ITEM_ID_FIELD
    needs_ids = spec.needs_ids or "user" in files or "item" in files
    if uid and iid and (needs_ids or {uid, iid} <= set(files["inter"][0].types)):
        data.uid, data.iid = uid, iid
    elif needs_ids:
        raise DataError("USER_ID_FIELD and ITEM_ID_FIELD may be None only for labeled rows with no .user or .item file")


def _assign_spaces(data: Data, wanted: dict[str, Wanted], given_histories: bool) -> None:
    spec = data.spec
    owners: dict[str, str] = {}
    for suffix, columns in wanted.items():
        keys = {"user": [data.uid], "item": [data.iid]}.get(suffix, [data.uid, data.iid, spec.ENTITY_ID_FIELD])
        for name in columns:
            if owners.setdefault(name, suffix) != suffix and name not in keys:
                raise DataError(
                    f"The .{owners[name]} and .{suffix} files both have a column {name}; "
                    "rename one, or leave one out with load_col"
                )
    token_types = (FeatureType.TOKEN, FeatureType.TOKEN_SEQ)
    tokens = [name for name, suffix in owners.items() if wanted[suffix][name][0] in token_types]
    spaces = {}
    if data.uid:
        spaces["alias_of_user_id"], spaces["alias_of_item_id"] = [data.uid], [data.iid]
    if spec.has_graph:
        spaces["alias_of_entity_id"] = [spec.HEAD_ENTITY_ID_FIELD, spec.TAIL_ENTITY_ID_FIELD, spec.ENTITY_ID_FIELD]
        spaces["alias_of_relation_id"] = [spec.RELATION_ID_FIELD]
    for key, main in spaces.items():
        for name in [*main, *(getattr(spec, key) or [])]:
            if name not in tokens:
                raise DataError(f"{key} names {name}, which is not a loaded token column; check load_col")
            if data.space_of.setdefault(name, main[0]) != main[0]:
                raise DataError(f"{key} names {name}, which already shares the ids of {data.space_of[name]}")
    for name in sorted(tokens, key=len):  # a field before its `_list`
        base = name.removesuffix(spec.LIST_SUFFIX) if given_histories else name
        data.space_of.setdefault(name, data.space_of.get(base, name))


def _read_files(data: Data, files: list[AtomicFile], wanted: Wanted) -> Pieces:
    pieces: Pieces = defaultdict(list)
    for part, file in enumerate(files):
        for name in wanted:
            require(file, name, f"which {files[0].path.name} has")
            if file.types[name] is not files[0].types[name]:
                raise DataError(f"{file.path} and {files[0].path.name} give {name} different types")
        for block in filter(None, file.read(wanted)):
            for name, piece in block.items():
                pieces[name].append(piece)
            if len(files) > 1:
                pieces[PART].append((Cells(np.full(len(piece[0]), part, np.int8)), None))
        if not pieces:
            raise DataError(
                f"{file.path} has a header but no rows" if wanted else f"No column of {file.path} is loaded"
            )
    return pieces


def _concatenate(pieces: list[Cells]) -> Cells:
    values = np.concatenate([piece.values for piece in pieces])
    lengths = [np.diff(piece.offsets) for piece in pieces if piece.offsets is not None]
    return Cells.from_lengths(values, np.concatenate(lengths)) if lengths else Cells(values)


def _reread_long_times(data: Data, files: list[AtomicFile]) -> None:
    """float64 holds whole numbers exactly up to 2^53; nanosecond times are larger, and are kept as int64."""
    name = data.spec.TIME_FIELD
    if name in data.inter and data.inter[name].type is FeatureType.FLOAT and (np.abs(data.times) >= 2**53).any():
        with suppress(DataError):  # they are written as floats, such as 1.7e18, and float64 is what they mean
            pieces = _read_files(data, files, {name: (FeatureType.FLOAT, np.int64)})
            data.inter[name] = _concatenate([cells for cells, _ in pieces[name]])


def _cut_lists(data: Data) -> None:
    for name, limit in (data.spec.seq_len or {}).items():
        table = data.tables[data.holders(name, "seq_len")[0]]
        if table[name].offsets is None:
            raise DataError(f"seq_len names {name}, which is a {table[name].type.value} column and holds no lists")
        table[name] = table[name].take(np.arange(len(table[name])), limit)

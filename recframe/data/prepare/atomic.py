"""One atomic file: a header of `name:type` cells, then rows. Arrow parses it, a block of lines to a thread."""

from __future__ import annotations

import gzip
import re
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import torch

from recframe.config.enums import FeatureType
from recframe.config.errors import DataError
from recframe.data.prepare.arrow import take, to_numpy
from recframe.data.prepare.tables import MISSING_TIME, Cells
from recframe.data.spec import DataSpec

BLOCK_SIZE = 1 << 21
NO_NUMBER = ["", "NA", "N/A", "n/a", "NULL", "null", "None"]  # in float columns only; as tokens these are plain ids
_BLANK = "\ufeff \t\n"  # with the byte-order mark
_NUMBER = re.compile(r"[-+]?(nan|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.IGNORECASE | re.ASCII)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TYPES = {kind.value: kind for kind in FeatureType}

Piece = tuple[Cells, pa.Array | None]  # a block's share of a column, and the dictionary that its codes index
Wanted = dict[str, tuple[FeatureType, type]]  # column -> its type, and the dtype of its numbers


class AtomicFile:
    def __init__(self, path: Path, spec: DataSpec) -> None:
        self.path, self.spec = path, spec
        # Arrow splits on one byte, so a longer separator is first replaced by ASCII's unit separator.
        self._delimiter = spec.field_separator if len(spec.field_separator.encode()) == 1 else "\x1f"
        head = next(self._blocks())
        self._header = head.strip(_BLANK)
        self.types = self._parse_header(f"{path}, line {head.rstrip().count(chr(10)) + 1}")

    def _blocks(self) -> Iterator[str]:
        """Everything up to the end of the header, then blocks of whole lines."""
        opener = gzip.open if self.path.suffix == ".gz" else open
        try:
            with opener(self.path, "rt", encoding=self.spec.encoding, errors="surrogateescape") as file:
                head = ""
                while not head.strip(_BLANK) and (line := file.readline()):
                    head += line
                yield head
                while block := file.read(BLOCK_SIZE):
                    yield block + file.readline()
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise DataError(f"{self.path} cannot be read: {error}") from error

    def _parse_header(self, where: str) -> dict[str, FeatureType]:
        header, separator = self._header, self.spec.field_separator
        if not header:
            raise DataError(f"{self.path} is empty")
        self._check_text(where, header)
        types = {}
        for cell in header.rstrip(separator + " ").split(separator):
            name, _, kind = (word.strip() for word in cell.partition(":"))
            if other := re.match(r"(?:token|float)(?:_seq)?(\W+?)\w.*:", kind):
                raise DataError(
                    f"{where}: the header's columns seem to be separated by {other[1]!r}, "
                    f"but field_separator is {separator!r}"
                )
            if not name or kind.lower() not in _TYPES:
                raise DataError(
                    f"{where}: the header cell {cell[:60]!r} is not name:type, as in user_id:token, unquoted; "
                    f"the types are {', '.join(_TYPES)}"
                )
            if name in types:
                raise DataError(f"{where}: the header names {name} twice")
            types[name] = _TYPES[kind.lower()]
        return types

    def read(self, wanted: Wanted) -> Iterator[dict[str, Piece]]:
        """The wanted columns, block by block. Only a few blocks of text are held at a time."""
        workers = torch.get_num_threads()
        with ThreadPoolExecutor(workers) as pool:
            pending: deque[Future[dict[str, Piece]]] = deque()
            for index, block in enumerate(islice(self._blocks(), 1, None), start=1):
                pending.append(pool.submit(self._read_block, index, block, wanted))
                if len(pending) > workers:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _read_block(self, index: int, text: str, wanted: Wanted) -> dict[str, Piece]:
        if self._header in text:  # files that were joined with their headers
            text = re.sub(f"^\ufeff?{re.escape(self._header)}", "", text, flags=re.MULTILINE)
        if self._delimiter != self.spec.field_separator:
            text = text.replace(self.spec.field_separator, self._delimiter)
        try:
            return self._parse(text, wanted)
        except ValueError:
            text = self._tidy(text)
        try:
            return self._parse(text, wanted)
        except ValueError as error:
            self._explain(index, text, wanted, error)

    def _parse(self, text: str, wanted: Wanted) -> dict[str, Piece]:
        block = text.encode()
        plain = {FeatureType.TOKEN: pa.dictionary(pa.int32(), pa.string()), FeatureType.FLOAT: pa.float64()}
        types = {
            name: pa.int64() if dtype is np.int64 else plain.get(kind, pa.string())
            for name, (kind, dtype) in wanted.items()
        }
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=list(self.types), use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(wanted), null_values=NO_NUMBER, check_utf8=False
            ),
        ).combine_chunks()
        if not len(table):
            return {}
        return {name: self._convert(table[name].chunk(0), *wanted[name]) for name in wanted}

    def _convert(self, array: pa.Array, kind: FeatureType, dtype: type) -> Piece:
        offsets = None
        if kind in (FeatureType.TOKEN_SEQ, FeatureType.FLOAT_SEQ):
            lists = pc.split_pattern(array, self.spec.seq_separator)
            words = pc.ascii_trim_whitespace(lists.values)
            filled = np.flatnonzero(to_numpy(pc.binary_length(words)))
            words, offsets = take(words, filled), np.searchsorted(filled, to_numpy(lists.offsets))
            array = words.dictionary_encode() if kind is FeatureType.TOKEN_SEQ else words.cast(pa.float64())
        if pa.types.is_dictionary(array.type):
            return Cells(to_numpy(array.indices), offsets), array.dictionary
        values = to_numpy(array, MISSING_TIME if dtype is np.int64 else np.nan)
        if (np.abs(values) > _FLOAT32_MAX).any():
            raise ValueError("a number is too large")
        return Cells(values.astype(dtype, copy=False), offsets), None

    def _tidy(self, text: str) -> str:
        """Remove spaces around cells and separators past the last column, and empty the lines of nothing else."""
        mark = re.escape(self._delimiter)
        if self._delimiter != " ":
            text = re.sub(f" +(?={mark}|$)|(?:^|(?<={mark})) +", "", text, flags=re.MULTILINE)
        row = f"(?:[^{mark}\n]*{mark}){{{len(self.types) - 1}}}[^{mark}\n]*"
        return re.sub(f"^(?:[{mark}\t]+|({row}){mark}+)$", r"\1", text, flags=re.MULTILINE) + "\n"

    def _explain(self, index: int, text: str, wanted: Wanted, error: ValueError) -> NoReturn:
        """Find the line that Arrow refused in block `index`."""
        first = 1 + sum(block.count("\n") for block in islice(self._blocks(), index))
        for number, line in enumerate(text.split("\n"), start=first):
            where, cells = f"{self.path}, line {number}", line.split(self._delimiter)
            self._check_text(where, line)
            if line and len(cells) != len(self.types):
                raise DataError(
                    f"{where}: the header has {len(self.types)} columns, but field_separator "
                    f"{self.spec.field_separator!r} splits this line into {len(cells)}: {line[:100]!r}"
                )
            for column, (name, cell) in enumerate(zip(self.types, cells, strict=False), start=1):
                if name in wanted:
                    self._check_numbers(f"{where}, column {column} ({name})", cell, wanted[name][0])
        raise DataError(f"{self.path}, from line {first} on: {error}") from error

    def _check_text(self, where: str, line: str) -> None:
        if re.search("[\udc80-\udcff]", line):
            raise DataError(
                f"{where}: the text is not {self.spec.encoding}; "
                "set encoding to the file's own, such as latin-1, cp1252 or utf-16"
            )

    def _check_numbers(self, where: str, cell: str, kind: FeatureType) -> None:
        if kind is FeatureType.FLOAT_SEQ:
            words, advice = cell.split(self.spec.seq_separator), f"seq_separator is {self.spec.seq_separator!r}"
        elif kind is FeatureType.FLOAT and cell not in NO_NUMBER:
            words, advice = [cell], "write one like 3.5, or leave the cell empty"
        else:
            return
        for word in filter(None, map(str.strip, words)):
            if not _NUMBER.fullmatch(word) or abs(float(word)) > _FLOAT32_MAX:
                raise DataError(f"{where}: {word[:60]!r} is not a finite number; {advice}")

"""The one reader of tables: CSV, TSV, JSON Lines, Parquet or `.npy`, as chunks of Arrow columns."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from probserve_server.errors import FileError
from probserve_server.models.calls import Array
from probserve_server.readers import delimited
from probserve_server.readers.arrays import NUMPY_ERRORS
from probserve_server.readers.cells import BadCell, Cells
from probserve_server.readers.delimited import Row
from probserve_server.readers.header import Layout
from probserve_server.readers.json_lines import is_json, json_rows
from probserve_server.readers.text import decode_lines, display_name, open_binary

_log = logging.getLogger(__name__)
_CHUNK_CELLS = 1 << 18


@dataclass(frozen=True)
class Chunk:
    lines: Array
    """Each row's line in a text file, and otherwise its number from 1."""
    columns: list[Cells]
    """One for each of the layout's places."""


class Sheet(ABC):
    """A table whose columns have not been chosen yet."""

    name: str
    unit = "row"
    headings: list[str]
    """The columns' names in a binary file; each is empty if it has none."""
    values: dict[str, str]
    """What a binary file says about itself."""

    @abstractmethod
    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        """Can be read once."""

    @contextmanager
    def naming_cells(self, lines: Array, heading: object, cells: Cells) -> Iterator[None]:
        """Rewords a BadCell in terms of the file."""
        try:
            yield
        except BadCell as bad:
            where = f"{self.name}: {self.unit} {lines[bad.row]}, column {heading}"
            raise FileError(f"{where} is {str(cells[bad.row])[:80]!r}; {bad}") from None


class TextSheet(Sheet):
    unit = "line"

    def __init__(self, file: BinaryIO, name: str, width: int) -> None:
        self.name, self.values = name, {}
        lines = decode_lines(file, name)
        head = list(itertools.islice(lines, delimited.SAMPLE_LINES))
        lines = itertools.chain(head, lines)
        rows = json_rows(lines, name) if is_json(head) else delimited.split_rows(lines, name, width)
        self._rows = self._without_empty(rows)
        self.sample = list(itertools.islice(self._rows, delimited.SAMPLE_LINES))
        """The first rows, in which to look for a title and a header."""

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        rows = itertools.chain(self.sample[layout.start :], self._rows)
        least = max(layout.places) + 1
        while batch := list(itertools.islice(rows, _chunk_rows(layout.width))):
            for number, cells in batch:
                if len(cells) < least or any(cells[layout.width :]):
                    raise FileError(
                        f"{self.name}: line {number} has {len(cells)} cells; "
                        f"expected {layout.width}"
                    )
            lines, records = zip(*batch, strict=True)
            columns = list(zip(*records, strict=False))
            yield Chunk(np.array(lines), [pa.array(columns[p], pa.string()) for p in layout.places])

    def _without_empty(self, rows: Iterator[Row]) -> Iterator[Row]:
        """A row of separators alone is a spreadsheet's empty row; a missing one is `NA,NA`."""
        first = count = 0
        for number, cells in rows:
            if any(cells):
                yield number, cells
            else:
                first, count = first or number, count + 1
        if count:
            _log.warning("%s: passed over %d empty rows, from line %d", self.name, count, first)


class FrameSheet(Sheet):
    """Columns that are already in memory."""

    def __init__(self, table: pa.Table, name: str) -> None:
        self.name, self.values, self.headings = name, {}, table.column_names
        self._table = table

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        return _from_batches(iter(self._table.select(layout.places).to_batches()))


class _ParquetSheet(Sheet):
    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        with self._reading():
            self._file = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            schema = self._file.schema_arrow
        # pandas saves a filtered frame's row numbers as a column that the user never made.
        self.headings = [n for n in schema.names if not n.startswith("__index_level_")]
        notes = {k.decode(errors="replace"): v for k, v in (schema.metadata or {}).items()}
        self.values = {k: v.decode(errors="replace") for k, v in notes.items() if k != "pandas"}

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        names = [self.headings[place] for place in layout.places]
        with self._reading():
            batches = self._file.iter_batches(_chunk_rows(len(names)), columns=names)
            yield from _from_batches(batch.select(names) for batch in batches)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
            raise FileError(f"{self.name} is not a readable Parquet file: {error}") from None


class _NpySheet(Sheet):
    def __init__(self, file: BinaryIO, name: str, width: int) -> None:
        self.name, self.values = name, {}
        try:
            # Mapped through the open file, since a copy of standard input has no name.
            array = np.load(f"/dev/fd/{file.fileno()}", "r", allow_pickle=False)
        except NUMPY_ERRORS as error:
            raise FileError(f"{name} is not a readable .npy of numbers: {error}") from None
        if array.ndim == 1:
            array = array[:, None] if width <= 1 else array[None]
        if array.dtype.kind not in "fiub" or array.ndim != 2 or not array.shape[1]:
            raise FileError(
                f"{name} holds {array.dtype} {list(array.shape)}; "
                f"expected numbers, [rows, {width or 'columns'}]"
            )
        self._array = array
        self.headings = [""] * array.shape[1]

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        size, native = _chunk_rows(layout.width), self._array.dtype.newbyteorder("=")
        native = np.dtype(np.float64) if native.itemsize > 8 else native  # Arrow has none wider.
        for start in range(0, len(self._array), size):
            block = self._array[start : start + size].astype(native)
            lines = np.arange(len(block)) + start + 1
            yield Chunk(lines, [pa.array(block[:, place]) for place in layout.places])


@contextmanager
def open_sheet(path: Path, width: int = 0) -> Iterator[Sheet]:
    """The format is told by content. `width` is the number of columns wanted, if that is known."""
    name = display_name(path)
    with open_binary(path) as file:
        start = file.read(6)
        file.seek(0)
        if start == b"\x93NUMPY":
            yield _NpySheet(file, name, width)
        elif start.startswith(b"PAR1") and not start[4:].isalnum():
            yield _ParquetSheet(file, name)
        elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            raise FileError(f"{name} is a workbook or an archive; save the table as CSV or Parquet")
        else:
            yield TextSheet(file, name, width)


def _chunk_rows(width: int) -> int:
    return max(256, _CHUNK_CELLS // max(4, width))


def _from_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[Chunk]:
    done = 0
    for batch in batches:
        batch.validate(full=True)
        columns = [
            cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
            for cells in batch.columns
        ]
        if batch.num_rows:
            yield Chunk(np.arange(batch.num_rows) + done + 1, columns)
        done += batch.num_rows

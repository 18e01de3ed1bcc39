"""Rows of numbers for a model, from CSV, TSV, JSON Lines or `.npy`, in bounded memory."""

import itertools
import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers import cells as delimited
from probserve_server.readers.arrays import NUMPY_ERRORS
from probserve_server.readers.cells import Numbers, Row
from probserve_server.readers.text import STDIN, decode_lines, display_name, open_binary, parse_json

_log = logging.getLogger(__name__)
_JSON_START = re.compile(r'^\s*\{\s*"|\A\s*\[\s*([-0-9"\[{]|null|NaN)', re.MULTILINE)

NumberedRow = tuple[int, list[float]]
"""A line number, and its cells in the model's order. A gap is NaN, and a label is its code."""


def read_table(path: Path, columns: Sequence[ColumnShape]) -> Iterator[NumberedRow]:
    """Columns are found by name if both the model and the file have names, else by position."""
    name = display_name(path)
    with open_binary(path) as file:
        is_npy = file.read(6) == b"\x93NUMPY"
        file.seek(0)
        if is_npy:
            yield from _npy_rows(file if path == STDIN else path, name, len(columns))
            return
        lines = decode_lines(file, name)
        head = list(itertools.islice(lines, delimited.SAMPLE_LINES))
        lines = itertools.chain(head, lines)
        if _JSON_START.search("\n".join(head[:20])):
            rows = _json_rows(lines, name, columns)
        else:
            rows = delimited.split_rows(lines, name, len(columns))
        yield from _Table(name, columns).read(rows)


def _npy_rows(source: BinaryIO | Path, name: str, width: int) -> Iterator[NumberedRow]:
    try:
        array = np.load(source, "r" if isinstance(source, Path) else None, allow_pickle=False)
    except NUMPY_ERRORS as error:
        raise FileError(f"{name} is not a readable .npy of numbers: {error}") from None
    if array.ndim == 1:
        array = array[:, None] if width == 1 else array[None]
    if array.dtype.kind not in "fiub" or array.shape[1:] != (width,):
        raise FileError(
            f"{name} holds {array.dtype} {list(array.shape)}; expected numbers, [rows, {width}]"
        )
    for number, row in enumerate(array, 1):
        yield number, row.astype(np.float64).tolist()


def _json_rows(lines: Iterator[str], name: str, columns: Sequence[ColumnShape]) -> Iterator[Row]:
    """Each line is a list, or an object. The first object's keys are passed on as a header."""
    keys: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        record = parse_json(line, f"{name}: line {number} (expected one row a line)")
        if isinstance(record, dict):
            if not keys:
                keys = [_plain(c.name) for c in columns if c.name] or [
                    _plain(key) for key in record
                ]
                yield number, keys
            found = {_plain(key): cell for key, cell in record.items()}
            if absent := [key for key in keys if key not in found]:
                raise FileError(
                    f"{name}: line {number} has no {absent[0]!r}; use null if it is missing"
                )
            record = [found[key] for key in keys]
        yield (
            number,
            [_json_cell(cell) for cell in (record if isinstance(record, list) else [record])],
        )


def _json_cell(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) else json.dumps(cell)


def _plain(heading: str) -> str:
    """A heading without its case, padding or choice of word separator."""
    return re.sub(r"[\s_]+", "_", heading.strip()).casefold()


class _Table:
    def __init__(self, name: str, columns: Sequence[ColumnShape]) -> None:
        self._name = name
        self._columns = columns
        self._codes = [{label: float(code) for code, label in enumerate(c.labels)} for c in columns]
        self._places = list(range(len(columns)))
        self._width = len(columns)

    def read(self, rows: Iterator[Row]) -> Iterator[NumberedRow]:
        rows = self._without_empty(rows)
        sample = self._after_header(list(itertools.islice(rows, delimited.SAMPLE_LINES)))
        numbers = Numbers(cells[p] for _, cells in sample for p in self._places if p < len(cells))
        for number, cells in itertools.chain(sample, rows):
            if len(cells) <= max(self._places) or any(cells[self._width :]):
                raise FileError(
                    f"{self._name}: line {number} has {len(cells)} cells; expected {self._width}"
                )
            yield (
                number,
                [
                    self._read_cell(numbers, number, column, cells[place])
                    for column, place in enumerate(self._places)
                ],
            )

    def _without_empty(self, rows: Iterator[Row]) -> Iterator[Row]:
        """A row of separators alone is a spreadsheet's empty row; a missing one is `NA,NA`."""
        first = count = 0
        for number, cells in rows:
            if any(cells):
                yield number, cells
            else:
                first, count = first or number, count + 1
        if count:
            _log.warning("%s: passed over %d empty rows, from line %d", self._name, count, first)

    def _read_cell(self, numbers: Numbers, number: int, column: int, cell: str) -> float:
        codes = self._codes[column]
        if cell in codes:
            return codes[cell]
        try:
            value = numbers.read(cell)
        except ValueError as error:
            reason = f"expected one of {', '.join(list(codes)[:20])}" if codes else error
        else:
            if not math.isinf(value):
                return value
            reason = "it is too large"
        where = f"line {number}, column {self._columns[column].name or self._places[column] + 1}"
        raise FileError(f"{self._name}: {where} is {cell[:80]!r}; {reason}")

    def _after_header(self, sample: list[Row]) -> list[Row]:
        """Finds the columns, and returns the rows below the header and any title above it."""
        names = [_plain(column.name) for column in self._columns if column.name]
        for index, (number, cells) in enumerate(sample):
            headings = [_plain(cell) for cell in cells]
            if names and set(names) <= set(headings):
                if twice := [name for name in names if headings.count(name) > 1]:
                    raise FileError(
                        f"{self._name}: line {number} has two columns named {twice[0]!r}"
                    )
                self._places, self._width = [headings.index(name) for name in names], len(cells)
                return self._below(sample, index)
        start = next(
            (i for i, (_, cells) in enumerate(sample) if self._has_data(cells)), len(sample)
        )
        if start and names and sum(map(bool, sample[start - 1][1])) >= len(sample[-1][1]):
            number, cells = sample[start - 1]
            absent = next(c.name for c in self._columns if _plain(c.name) not in map(_plain, cells))
            wanted = ", ".join(column.name for column in self._columns)
            raise FileError(
                f"{self._name}: line {number} has no column {absent!r}; the model has {wanted}"
            )
        if sample and [c for c in sample[0][1] if c] == [str(i) for i in range(self._width)] != [
            "0"
        ]:
            _log.warning(
                "%s: line %d is read as data, though it may be a header", self._name, sample[0][0]
            )
        return self._below(sample, start - 1) if start else sample

    def _has_data(self, cells: list[str]) -> bool:
        labelled = any(cell in codes for cell, codes in zip(cells, self._codes, strict=False))
        return (
            labelled
            or any(map(delimited.is_number, cells))
            or all(map(delimited.is_missing, cells))
        )

    def _below(self, sample: list[Row], header: int) -> list[Row]:
        if header:
            _log.warning("%s: passed over the text above line %d", self._name, sample[header][0])
        for number, cells in sample[header + 1 : header + 2]:
            if all(re.fullmatch("-*", cell) for cell in cells):
                raise FileError(
                    f"{self._name}: line {number} could be a row of units, a rule or a missing "
                    "row; delete it, or write its cells as NA"
                )
        return sample[header + 1 :]

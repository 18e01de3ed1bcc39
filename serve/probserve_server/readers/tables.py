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
from probserve_server.readers.header import find_layout, plain
from probserve_server.readers.text import STDIN, decode_lines, display_name, open_binary, parse_json

_log = logging.getLogger(__name__)
_JSON_START = re.compile(r'^\s*\{\s*"|\A\s*\[\s*([-0-9"\[{]|null|NaN)', re.MULTILINE)

NumberedRow = tuple[int, list[float]]
"""A line number, and its cells in the model's order. A gap is NaN, and a label is its code."""


def read_table(
    path: Path, columns: Sequence[ColumnShape], partial: bool = False
) -> Iterator[NumberedRow]:
    """Columns are found by name if both the model and the file have names, else by position.

    If `partial`, a named column that the file lacks is all gaps.
    """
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
            rows = _json_rows(lines, name)
        else:
            rows = delimited.split_rows(lines, name, len(columns))
        yield from _read_rows(_without_empty(rows, name), name, columns, partial)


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


def _json_rows(lines: Iterator[str], name: str) -> Iterator[Row]:
    """Each line is a list, or an object. The first object's keys are passed on as a header."""
    keys: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        record = parse_json(line, f"{name}: line {number} (expected one row a line)")
        if isinstance(record, dict):
            found = {plain(key): cell for key, cell in record.items()}
            if not keys:
                yield number, (keys := list(found))
            if absent := [key for key in keys if key not in found]:
                raise FileError(
                    f"{name}: line {number} has no {absent[0]!r}; use null if it is missing"
                )
            record = [found[key] for key in keys]
        cells = record if isinstance(record, list) else [record]
        yield number, [_json_cell(cell) for cell in cells]


def _json_cell(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) else json.dumps(cell)


def _without_empty(rows: Iterator[Row], name: str) -> Iterator[Row]:
    """A row of separators alone is a spreadsheet's empty row; a missing one is `NA,NA`."""
    first = count = 0
    for number, cells in rows:
        if any(cells):
            yield number, cells
        else:
            first, count = first or number, count + 1
    if count:
        _log.warning("%s: passed over %d empty rows, from line %d", name, count, first)


def _read_rows(
    rows: Iterator[Row], name: str, columns: Sequence[ColumnShape], partial: bool
) -> Iterator[NumberedRow]:
    sample = list(itertools.islice(rows, delimited.SAMPLE_LINES))
    layout = find_layout(sample, name, columns, partial)
    sample, places = sample[layout.start :], layout.places
    numbers = Numbers(cells[p] for _, cells in sample for p in places.values() if p < len(cells))
    least = max(places.values()) + 1
    for number, cells in itertools.chain(sample, rows):
        if len(cells) < least or any(cells[layout.width :]):
            raise FileError(
                f"{name}: line {number} has {len(cells)} cells; expected {layout.width}"
            )
        row = [math.nan] * len(columns)
        for index, place in places.items():
            try:
                row[index] = _read_cell(cells[place], columns[index], numbers)
            except ValueError as reason:
                where = f"line {number}, column {columns[index].name or place + 1}"
                raise FileError(f"{name}: {where} is {cells[place][:80]!r}; {reason}") from None
        yield number, row


def _read_cell(cell: str, column: ColumnShape, numbers: Numbers) -> float:
    """Raises ValueError with the reason."""
    if cell in column.codes:
        return column.codes[cell]
    try:
        value = numbers.read(cell)
        if column.numeric_codes and not math.isnan(value):
            return column.numeric_codes[value]
    except (ValueError, KeyError):
        if column.labels:
            raise ValueError(column.expected) from None
        raise
    if math.isinf(value):
        raise ValueError("it is too large")
    return value

"""A table's rows as the numbers that a given model takes, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.models.calls import Array
from probserve_server.readers.cells import (
    BadCell,
    Cells,
    Numbers,
    as_text,
    is_numeric,
    require,
    without_missing,
)
from probserve_server.readers.header import Layout, header_for_model, numbered, plain
from probserve_server.readers.sheets import Sheet, TextSheet, open_sheet

NumberedRow = tuple[int, list[float]]
"""A line number, and its cells in the model's order. A gap is NaN, and a label is its code."""


def read_rows(
    path: Path, columns: Sequence[ColumnShape], partial: bool = False
) -> Iterator[NumberedRow]:
    """Columns are found by name if both the model and the file have names, else by position.

    If `partial`, a named column that the file lacks is all gaps.
    """
    with open_sheet(path, len(columns)) as sheet:
        places, width, start, by_name = _find_columns(sheet, columns, partial)
        if not (by_name or isinstance(sheet, TextSheet)):  # As in any array, numbers are codes.
            columns = [replace(column, labels=()) for column in columns]
        numbers = None
        for chunk in sheet.chunks(Layout(list(places.values()), width, start)):
            numbers = numbers or Numbers(chunk.columns)
            rows = np.full((len(chunk.lines), len(columns)), np.nan)
            for (index, place), cells in zip(places.items(), chunk.columns, strict=True):
                with sheet.naming_cells(chunk.lines, columns[index].name or place + 1, cells):
                    rows[:, index] = _read_column(cells, columns[index], numbers)
            yield from zip(chunk.lines.tolist(), rows.tolist(), strict=True)


def _find_columns(
    sheet: Sheet, columns: Sequence[ColumnShape], partial: bool
) -> tuple[dict[int, int], int, int, bool]:
    """The places of the model's columns, the width, the start, and whether names found them."""
    if isinstance(sheet, TextSheet):
        header = header_for_model(sheet.sample, sheet.name, columns)
        if isinstance(header, int):
            start, where = header, sheet.name
            headings = [""] * (len(sheet.sample[-1][1]) if sheet.sample else len(columns))
        else:
            start, where = sheet.sample.index(header) + 1, f"{sheet.name}: line {header[0]}"
            headings = header[1]
    else:
        start, where, headings = 0, sheet.name, sheet.headings
    # A model that was fitted to a file without a header has its columns' places as their names.
    names = [plain(heading) or numbered(place) for place, heading in enumerate(headings)]
    wanted = {plain(column.name) for column in columns}
    if columns[0].name and (any(headings) or wanted <= set(names)):
        partial = partial and {plain(heading) for heading in headings} - {""} <= wanted
        return _by_name(names, where, columns, partial), len(headings), start, True
    if not isinstance(sheet, TextSheet) and len(headings) != len(columns):
        raise FileError(f"{where} has {len(headings)} columns; expected {len(columns)}")
    return {place: place for place in range(len(columns))}, len(columns), start, False


def _by_name(
    names: list[str], where: str, columns: Sequence[ColumnShape], partial: bool
) -> dict[int, int]:
    places = {}
    for index, column in enumerate(columns):
        count = names.count(plain(column.name))
        if count > 1:
            raise FileError(f"{where} has two columns named {column.name!r}")
        if count:
            places[index] = names.index(plain(column.name))
        elif not partial:
            wanted = ", ".join(column.name for column in columns)
            raise FileError(f"{where} has no column {column.name!r}; the model has {wanted}")
    return places


def _read_column(cells: Cells, column: ColumnShape, numbers: Numbers) -> Array:
    if not column.labels:
        return numbers.read(cells)
    codes = np.full(len(cells), np.nan)
    if not is_numeric(cells):
        cells = as_text(cells)
        codes = _label_codes(cells, column.labels)
        cells = pc.if_else(np.isnan(codes), cells, None)
    try:
        rest = numbers.read(cells)
    except BadCell as bad:
        raise BadCell(bad.row, column.expected) from None
    if column.numeric_codes:
        known = np.isnan(rest)
        rest = np.array([column.numeric_codes.get(number, np.nan) for number in rest.tolist()])
        require(known | ~np.isnan(rest), column.expected)
    return np.where(np.isnan(codes), rest, codes)


def _label_codes(cells: Cells, labels: tuple[str, ...]) -> Array:
    """NaN for a cell that is no label. Case matters if it tells a label from another, or a gap."""
    known = pa.array(labels, cells.type)
    codes = pc.index_in(cells, known)
    if len(pc.unique(lowered := pc.utf8_lower(known))) == len(labels):
        codes = pc.coalesce(codes, pc.index_in(pc.utf8_lower(without_missing(cells)), lowered))
    return np.asarray(codes.cast(pa.float64()))

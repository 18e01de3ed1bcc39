"""A table's rows as the numbers that a given model takes, in bounded memory."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from probserve_server.compute.cores import usable_cores
from probserve_server.compute.workers import parallel_map
from probserve_server.errors import FileError
from probserve_server.models import names
from probserve_server.models.base import ColumnShape
from probserve_server.models.calls import Array
from probserve_server.readers.cells import BadCell, Cells, Numbers, as_text, is_numeric
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Chunk, Sheet, places_of
from probserve_server.readers.totals import Totals


def read_rows(
    path: Path, model: Sequence[ColumnShape], options: ReadOptions, is_given: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Blocks of line numbers [rows] and float64 cells [rows, columns] in the model's order.

    A gap is NaN, and a label is its code. Columns are found by name if both the model and the file
    have names, and else by position. A file that `is_given` may have only some of the names.
    """
    with open_sheet(path, options, model) as sheet:
        places, by_name = _find_columns(sheet, model, is_given)
        wanted = list(dict.fromkeys([0, *places.values()]))
        totals, numbers = Totals(sheet), None

        def fill(rows: Array, chunk: Chunk, numbers: Numbers, index: int) -> None:
            cells, column = chunk.columns[wanted.index(places[index])], model[index]
            with sheet.naming_cells(chunk.lines, column.name or places[index] + 1, cells):
                # As in any array, numbers that have no name are codes.
                is_codes = sheet.is_typed and is_numeric(cells) and not by_name
                labelled = column.labels and not is_codes
                rows[:, index] = _codes(cells, column, sheet) if labelled else numbers.read(cells)

        for chunk in sheet.read(wanted):
            reals = [index for index in places if not model[index].labels]
            numbers = numbers or Numbers(
                (chunk.columns[wanted.index(places[index])] for index in reals), sheet.missing
            )
            rows = np.full((len(chunk.lines), len(model)), np.nan, order="F")
            parallel_map(partial(fill, rows, chunk, numbers), list(places), usable_cores())
            totals.see_labels(chunk)
            totals.see_numbers(chunk.lines, [rows[:, index] for index in reals])
            yield chunk.lines, rows
        if numbers is None:
            raise FileError(f"{sheet.name} has no rows")
        totals.report()


def _find_columns(
    sheet: Sheet, model: Sequence[ColumnShape], is_given: bool
) -> tuple[dict[int, int], bool]:
    """The place in the file of each of the model's columns, and whether names found them."""
    wanted = [column.name for column in model]
    places = [place for place in range(len(sheet.headings)) if place not in sheet.row_names]
    headings = [sheet.headings[place] for place in places]
    # pandas numbers the columns of a frame that has no names.
    has_names = any(headings) and headings != [str(number) for number in range(len(headings))]
    found = names.match(wanted, sheet.names)
    # A model that was fitted to a file without a header has its columns' places as their names.
    if all(wanted) and (has_names or all(found)):
        is_part = is_given and {p for p in places if sheet.headings[p]} <= set().union(*found)
        chosen = [index for index in range(len(model)) if found[index] or not is_part]
        places = places_of([wanted[index] for index in chosen], sheet.names, sheet.name)
        return dict(zip(chosen, places, strict=True)), True
    if len(places) != len(model):
        besides = ", besides the rows' names" * bool(sheet.row_names)
        raise FileError(f"{sheet.name} has {len(places)} columns{besides}; expected {len(model)}")
    return dict(enumerate(places)), False


def _codes(cells: Cells, column: ColumnShape, sheet: Sheet) -> Array:
    """NaN for a gap. Text that could be one is a label only if it is spelled exactly so."""
    text = as_text(cells)
    found, codes = pc.unique(text), []
    for label in found.to_pylist():
        is_gap = label in sheet.missing or (label == "nan" and is_numeric(cells))
        code = (
            np.nan if not label or (is_gap and label not in column.labels) else column.code(label)
        )
        if code is None:
            raise BadCell(pc.index(text, label).as_py(), column.expected)
        codes.append(code)
    return np.array(codes, np.float64).take(np.asarray(pc.index_in(text, found)))

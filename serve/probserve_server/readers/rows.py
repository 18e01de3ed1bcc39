"""A table's rows as the numbers that a given model takes, in bounded memory."""

import logging
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from probserve_server.compute.cores import usable_cores
from probserve_server.compute.workers import parallel_map
from probserve_server.errors import FileError
from probserve_server.models import names
from probserve_server.models.base import ColumnShape
from probserve_server.models.calls import Array
from probserve_server.readers.cells import BadCell, Cells, Numbers, as_text, is_numeric, joined
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Sheet, places_of
from probserve_server.readers.totals import Totals

_log = logging.getLogger(__name__)


def read_rows(
    path: Path, model: Sequence[ColumnShape], options: ReadOptions, is_given: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Blocks of line numbers [rows] and float64 cells [rows, columns] in the model's order.

    A gap is NaN, and a label is its code. Columns are found by name if both the model and the file
    have names, and else by position. A file that `is_given` may have only some of the names.
    """
    with open_sheet(path, options, model) as sheet:
        places, by_name = find_columns(sheet, model, is_given)
        yield from read_places(sheet, model, places, by_name, is_given)


def read_places(
    sheet: Sheet,
    model: Sequence[ColumnShape],
    places: dict[int, int],
    by_name: bool,
    is_given: bool = False,
) -> Iterator[tuple[Array, Array]]:
    """The blocks of `read_rows`, from what `find_columns` gives."""
    wanted = sorted({0, *places.values()})
    reals = [index for index in places if not model[index].labels]
    totals, reader = Totals(sheet), _ColumnReader(sheet, by_name)
    empty, count, threads = set(places), 0, usable_cores()
    for chunk in sheet.read(wanted):
        at = dict(zip(wanted, chunk.columns, strict=True))
        cells = {index: at[place] for index, place in places.items()}
        reader.numbers.see(cells[index] for index in reals)
        sheet.reals.update({places[index]: reader.numbers.mark for index in reals})
        rows = np.full((len(chunk.lines), len(model)), np.nan, order="F")
        jobs = [(chunk.lines, cells[i], model[i], places[i], rows[:, i]) for i in places]
        parallel_map(reader.fill, jobs, threads)
        totals.see_labels(chunk)
        totals.see_numbers(chunk.lines, (_numbers(cells[i], rows[:, i]) for i in reals))
        empty = {index for index in empty if np.isnan(rows[:, index]).all()}
        count += len(rows)
        yield chunk.lines, rows
    if not count:
        raise FileError(f"{sheet.name} has no rows")
    totals.report()
    # A workbook's formulas are empty until a spreadsheet has worked them out.
    if empty and not is_given:
        _log.warning("%s: all of %s is missing", sheet.name, sheet.names[places[min(empty)]])


def _numbers(cells: Cells, numbers: Array) -> Cells:
    """The column for Arrow, which sums past gaps more quickly than NumPy does."""
    return cells if is_numeric(cells) else pa.array(numbers)


def find_columns(
    sheet: Sheet, model: Sequence[ColumnShape], is_given: bool = False, taken: Container[int] = ()
) -> tuple[dict[int, int], bool]:
    """The place in the file of each of the model's columns, and whether names found them.

    The places that are `taken` hold something else.
    """
    wanted = [column.name for column in model]
    places = [place for place in range(len(sheet.headings)) if place not in sheet.row_names]
    places = [place for place in places if place not in taken]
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
        besides += ", besides its flags" * bool(taken)
        raise FileError(f"{sheet.name} has {len(places)} columns{besides}; expected {len(model)}")
    if all(wanted):
        _log.info("%s has no column names, so it is read as %s", sheet.name, ", ".join(wanted[:12]))
    elif has_names:
        order = ", ".join(headings[:12]) + ", ..." * (len(headings) > 12)
        _log.info("%s: the model has no column names, so it takes %s in order", sheet.name, order)
    return dict(enumerate(places)), False


class _ColumnReader:
    """Any thread may use it."""

    def __init__(self, sheet: Sheet, by_name: bool) -> None:
        self._sheet, self.numbers = sheet, Numbers(sheet.missing)
        self._has_codes = sheet.is_typed and not by_name  # As any array has.

    def fill(self, job: tuple[Array, Cells, ColumnShape, int, Array]) -> None:
        lines, cells, column, place, target = job
        with self._sheet.naming_cells(lines, column.name or place + 1, cells):
            is_labels = column.labels and not (self._has_codes and is_numeric(cells))
            target[:] = self._codes(cells, column) if is_labels else self.numbers.read(cells)

    def _codes(self, cells: Cells, column: ColumnShape) -> Array:
        """NaN for a gap. Text that could be one is a label only if it is spelled exactly so."""
        gaps = {None, "", *(["nan"] if is_numeric(cells) else self._sheet.missing)}
        gaps.difference_update(column.labels)
        text = joined([as_text(cells)]).dictionary_encode("encode").combine_chunks()
        found = text.dictionary
        codes = [np.nan if label in gaps else column.code(label) for label in found.to_pylist()]
        if None in codes:
            raise BadCell(text.indices.index(codes.index(None)).as_py(), column.expected)
        return np.array(codes, np.float64).take(np.asarray(text.indices))

"""A table's rows as the numbers that a given model takes, in bounded memory."""

import logging
from collections import defaultdict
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
from probserve_server.readers.cells import (
    BadCell,
    Cells,
    Numbers,
    as_text,
    is_numeric,
    is_text,
    joined,
    without,
)
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.kept import Kept
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Chunk, Sheet, places_of
from probserve_server.readers.times import TimeReader
from probserve_server.readers.totals import Totals

_log = logging.getLogger(__name__)
_AHEAD_BYTES = 64 << 20


class NewLabels:
    """Lets a file hold labels that the model has not seen, and has their text until it is taken."""

    def __init__(self) -> None:
        self._by_line: dict[int, dict[int, str]] = {}

    def add(self, line: int, column: int, label: str) -> None:
        """Any thread may call it."""
        self._by_line.setdefault(line, {})[column] = label

    def take(self, lines: Sequence[int]) -> dict[int, dict[int, str]]:
        """By place among `lines`, and then by the model's column."""
        found = self._by_line
        return {row: found.pop(n) for row, n in enumerate(lines) if n in found} if found else {}


def read_rows(
    path: Path,
    model: Sequence[ColumnShape],
    options: ReadOptions,
    is_given: bool = False,
    kept: Kept | None = None,
    new: NewLabels | None = None,
) -> Iterator[tuple[Array, Array]]:
    """Blocks of line numbers [rows] and float64 cells [rows, columns] in the model's order.

    A gap is NaN, a label is its code, and a time is seconds since 1970. Columns are found by name
    if both the model and the file have names, and else by position. A file that `is_given` may have
    only some of the names. With `new`, a new label is one past the last code, and is noted there.
    """
    with open_sheet(path, options, model, kept) as sheet:
        places, by_name = find_columns(sheet, model, is_given)
        yield from read_places(sheet, model, places, by_name, is_given, new)


def read_places(
    sheet: Sheet,
    model: Sequence[ColumnShape],
    places: dict[int, int],
    by_name: bool,
    is_given: bool = False,
    new: NewLabels | None = None,
) -> Iterator[tuple[Array, Array]]:
    """The blocks of `read_rows`, from what `find_columns` gives."""
    wanted = sorted({0, *places.values()})
    reals = [index for index in places if not model[index].labels and model[index].type != "time"]
    totals, reader = Totals(sheet), _ColumnReader(sheet, by_name, new)
    times = {wanted.index(p): reader.times[p] for i, p in places.items() if model[i].type == "time"}
    empty, count, strangers, threads = set(places), 0, 0, usable_cores()
    for chunk in _looking_ahead(sheet.read(wanted), times):
        at = dict(zip(wanted, chunk.columns, strict=True))
        cells = {index: at[place] for index, place in places.items()}
        reader.numbers.see(cells[index] for index in reals)
        sheet.reals.update({places[index]: reader.numbers.mark for index in reals})
        rows = np.full((len(chunk.lines), len(model)), np.nan, order="F")
        jobs = [(chunk.lines, cells[i], model[i], i, places[i], rows[:, i]) for i in places]
        parallel_map(reader.fill, jobs, threads)
        totals.see_labels(chunk)
        totals.see_numbers(chunk.lines, (_numbers(cells[i], rows[:, i]) for i in reals))
        empty = {index for index in empty if np.isnan(rows[:, index]).all()}
        count += len(rows)
        strangers += _count_new(rows, model) if new else 0
        yield chunk.lines, rows
    if not count:
        raise FileError(f"{sheet.name} has no rows")
    totals.report()
    if strangers:
        held = "1 cell holds a label" if strangers == 1 else f"{strangers:,} cells hold labels"
        _log.warning("%s: %s that the model has not seen", sheet.name, held)
    # A workbook's formulas are empty until a spreadsheet has worked them out.
    if empty and not is_given:
        _log.warning("%s: all of %s is missing", sheet.name, sheet.names[places[min(empty)]])


def _looking_ahead(chunks: Iterator[Chunk], times: dict[int, TimeReader]) -> Iterator[Chunk]:
    """Holds chunks back while later ones may tell whether the day or the month comes first."""
    held, size = list[Chunk](), 0
    for chunk in chunks:
        held.append(chunk)
        doubts = [reader.is_in_doubt(chunk.columns[place]) for place, reader in times.items()]
        if any(doubts) and (size := size + sum(c.nbytes for c in chunk.columns)) < _AHEAD_BYTES:
            continue
        yield from held
        held, size = [], 0
    yield from held


def _count_new(rows: Array, model: Sequence[ColumnShape]) -> int:
    return int(np.count_nonzero(rows >= [column.categories or np.inf for column in model]))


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
        named = {place for place in places if sheet.headings[place]}
        is_part = is_given and any(found) and named <= sheet.kept.union(*found)
        chosen = [index for index in range(len(model)) if found[index] or not is_part]
        places = places_of([wanted[index] for index in chosen], sheet.names, sheet.name)
        return dict(zip(chosen, places, strict=True)), True
    if len(places) != len(model):
        places = [place for place in places if place not in sheet.kept]
    if len(places) != len(model):
        besides = ", besides the rows' names" * bool(sheet.row_names)
        besides += ", besides its flags" * bool(taken) + ", besides those kept" * bool(sheet.kept)
        raise FileError(f"{sheet.name} has {len(places)} columns{besides}; expected {len(model)}")
    if all(wanted):
        _log.info("%s has no column names, so it is read as %s", sheet.name, ", ".join(wanted[:12]))
    elif has_names:
        order = ", ".join(sheet.headings[p] for p in places[:12]) + ", ..." * (len(places) > 12)
        _log.info("%s: the model has no column names, so it takes %s in order", sheet.name, order)
    return dict(enumerate(places)), False


class _ColumnReader:
    """Any thread may use it."""

    def __init__(self, sheet: Sheet, by_name: bool, new: NewLabels | None) -> None:
        self._sheet, self._new, self.numbers = sheet, new, Numbers(sheet.missing)
        self._has_codes = sheet.is_typed and not by_name  # As any array has.
        self.times = defaultdict[int, TimeReader](TimeReader)
        """By place in the file."""

    def fill(self, job: tuple[Array, Cells, ColumnShape, int, int, Array]) -> None:
        lines, cells, column, index, place, target = job
        with self._sheet.naming_cells(lines, column.name or place + 1, cells):
            if column.type == "time":
                known = without(cells, self._sheet.missing) if is_text(cells) else cells
                target[:] = self.times[place].read(known, column.zoned)[0]
            elif column.labels and not (self._has_codes and is_numeric(cells)):
                target[:] = self._codes(lines, cells, column, index)
            else:
                target[:] = self.numbers.read(cells)

    def _codes(self, lines: Array, cells: Cells, column: ColumnShape, index: int) -> Array:
        """NaN for a gap. Text that could be one is a label only if it is spelled exactly so."""
        gaps = {None, "", *(["nan"] if is_numeric(cells) else self._sheet.missing)}
        gaps.difference_update(column.labels)
        text = joined([as_text(cells)]).dictionary_encode("encode").combine_chunks()
        labels, places = text.dictionary.to_pylist(), np.asarray(text.indices)
        found = [np.nan if label in gaps else column.code(label) for label in labels]
        codes = np.array([column.categories if code is None else code for code in found], float)
        for row in np.flatnonzero(codes[places] == column.categories) if None in found else ():
            if self._new is None:
                hint = " (--unseen can allow a new label)" * (column.type == "category")
                raise BadCell(int(row), column.expected + hint)
            self._new.add(int(lines[row]), index, labels[places[row]])
        return codes.take(places)

"""A whole table as typed columns, when no model says what they are."""

import itertools
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.compute.cores import usable_cores
from probserve_server.compute.workers import parallel_map
from probserve_server.errors import FileError
from probserve_server.readers import cells as arrow
from probserve_server.readers import spellings
from probserve_server.readers.cells import (
    BadCell,
    Cells,
    Numbers,
    joined,
    matching,
    parsed,
    without,
)
from probserve_server.readers.sheet import Sheet, places_of
from probserve_server.readers.totals import Totals

_log = logging.getLogger(__name__)
_FLAG = "(?i:true|false)"


@dataclass(frozen=True)
class Choice:
    """Which columns to read, and how."""

    columns: Sequence[str] = ()
    """These, in this order; all if empty."""
    ignore: Sequence[str] = ()
    labels: Sequence[str] = ()
    """Text even if they look like numbers, with the usual spellings of a gap."""
    text: Sequence[str] = ()
    """Text as it is written: here `NA` is no gap."""
    keys: Sequence[str] = ()
    """Whole numbers, or else text as it is written."""
    text_flag: str = "--text"
    """The flag that a message should offer for a column that is not numbers."""


@dataclass(frozen=True)
class Column:
    name: str
    place: int
    cells: Cells
    """Typed, with null for a missing cell."""


def read_columns(sheet: Sheet, choice: Choice) -> list[Column]:
    """A typed file's columns keep their types. Those of any other become numbers where they can."""
    names = sheet.names
    chosen, ignored, labels, text, keys = (
        places_of(wanted, names, sheet.name)
        for wanted in (choice.columns, choice.ignore, choice.labels, choice.text, choice.keys)
    )
    places = [p for p in dict.fromkeys(chosen or range(len(names))) if p not in ignored]
    if not places:
        raise FileError(f"{sheet.name}: no column is left to read")
    places_of([names[place] for place in places], names, sheet.name)
    totals, read = Totals(sheet), sorted({0, *places})
    chunks = sheet.read(read)
    if (first := next(chunks, None)) is None:
        raise FileError(f"{sheet.name} has no rows")
    guessed = set() if sheet.is_typed else set(places).difference(labels, text, keys)
    heads = {p: cells for p, cells in zip(read, first.columns, strict=True) if p in guessed}
    (numbers := Numbers(sheet.missing)).see(heads.values())
    sheet.reals.update({p: numbers.mark for p in heads if _is_real(heads[p], sheet.missing)})
    lines, parts = [], {place: list[Cells]() for place in read}
    for chunk in itertools.chain([first], chunks):
        totals.see_labels(chunk)
        numbers.see(c for p, c in zip(read, chunk.columns, strict=True) if p in guessed)
        lines.append(chunk.lines)
        for place, cells in zip(read, chunk.columns, strict=True):
            parts[place].append(cells)

    def reals(place: int, pieces: list[Cells]) -> Cells:
        for index, cells in enumerate(pieces):
            if arrow.is_text(cells):
                with sheet.naming_cells(lines[index], names[place], cells):
                    pieces[index] = _reals(cells, numbers, choice.text_flag)
        return joined(pieces)

    def column(place: int) -> Cells:
        pieces = parts.pop(place)
        if place in sheet.reals:
            return reals(place, pieces)
        cells = joined(pieces)
        if sheet.is_typed:
            return arrow.as_text(cells) if place in text and arrow.is_numeric(cells) else cells
        if place in text or place in keys:
            cells = without(cells, {spellings.DUMPED_NULL}.intersection(sheet.missing))
            return cells if place in text else _keys(cells)
        if place not in labels:
            sample = _sample(cells, sheet.missing)
            if (exact := _whole_or_flags(cells, sample, sheet.missing)) is not None:
                return exact
            if _is_numbers(cells, sample, sheet.missing):
                return reals(place, pieces)
        return _labels(cells, names[place], sheet.missing)

    typed = dict(zip(places, parallel_map(column, places, usable_cores()), strict=True))
    summed = (c for p, c in typed.items() if arrow.is_numeric(c) and p not in sheet.row_names)
    totals.see_numbers(np.concatenate(lines), summed)
    totals.report()
    return [Column(names[place], place, cells) for place, cells in typed.items()]


def _labels(cells: Cells, name: str, missing: Collection[str]) -> Cells:
    marked = without(cells, missing)
    # Among words, "none" or "NA" may be a real answer, so the reading is said aloud.
    if marked.null_count > cells.null_count:
        found = sorted(pc.unique(cells.filter(marked.is_null())).drop_null().to_pylist())
        spelled = ", ".join(f"'{word}'" for word in found)
        _log.info("column %s: read %s as missing; --missing changes that", name, spelled)
    return marked


def _keys(cells: Cells) -> Cells:
    """pandas writes the whole numbers of a column that once had a gap as `1.0`."""
    if matching(cells, r"(0|-?[1-9][0-9]{0,17})(\.0)?").all():
        return pc.replace_substring(cells, ".0", "").cast(pa.int64())
    return cells.fill_null("")


def _is_real(cells: Cells, missing: Collection[str]) -> bool:
    """Whether the column's first rows are numbers, and show that they are not all whole."""
    head = without(cells[: arrow.SAMPLE_ROWS], missing).drop_null()
    is_numbers = len(head) > arrow.SAMPLE_ROWS / 8 and matching(head, spellings.NUMBER).all()
    return bool(is_numbers and not matching(head, "-?[0-9]+").all())


def _whole_or_flags(cells: Cells, sample: Cells, missing: Collection[str]) -> Cells | None:
    if matching(sample, "-?[0-9]+").all():
        return None if _has_codes(cells) else parsed(cells, pa.int64(), missing)
    if (
        matching(sample, _FLAG).all()
        and matching(known := without(cells, missing), _FLAG, True).all()
    ):
        return pc.equal(pc.utf8_lower(known), "true")
    return None


def _is_numbers(cells: Cells, sample: Cells, missing: Collection[str]) -> bool:
    """Whether most cells are meant as numbers. Digits alone that are no int64 are codes."""
    if matching(sample, "[0-9]+").all() and matching(without(cells, missing), "[0-9]+", True).all():
        return False
    return bool(2 * matching(sample, spellings.NEARLY_A_NUMBER).sum() >= len(sample))


def _reals(cells: Cells, numbers: Numbers, text_flag: str) -> Cells:
    try:
        return pa.array(numbers.read(cells), from_pandas=True)
    except BadCell as bad:
        is_near = spellings.is_nearly_a_number(cells[bad.row].as_py())
        cause = bad if is_near else "expected a number, as in most of the column"
        raise BadCell(bad.row, f"{cause} (if it is text, name it in {text_flag})") from None


def _sample(cells: Cells, missing: Collection[str]) -> Cells:
    """Known cells from all over the column."""
    sample = without(_spread(cells), missing).drop_null()
    is_thin = len(sample) < arrow.SAMPLE_ROWS / 8
    return _spread(without(cells, missing).drop_null()) if is_thin else sample


def _spread(cells: Cells) -> Cells:
    step = max(1, len(cells) // arrow.SAMPLE_ROWS)
    return pa.chunked_array([piece[::step] for piece in cells.chunks], cells.type)


def _has_codes(cells: Cells) -> bool:
    """Leading zeros, and more digits than an int64 is sure to hold, mark a code."""
    lengths = pc.binary_length(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    return bool(pc.any(pc.or_(padded, pc.greater(lengths, 18))).as_py())

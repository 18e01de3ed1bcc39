"""A whole table as typed columns, when no model says what they are."""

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
from probserve_server.readers.cells import BadCell, Cells, Numbers, matching, parsed, without
from probserve_server.readers.sheet import Sheet, places_of
from probserve_server.readers.totals import Totals

_log = logging.getLogger(__name__)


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
    if not (chunks := list(sheet.read(read))):
        raise FileError(f"{sheet.name} has no rows")
    for chunk in chunks:
        totals.see_labels(chunk)
    lines = np.concatenate([chunk.lines for chunk in chunks])
    whole = {p: _joined([chunk.columns.pop(0) for chunk in chunks]) for p in read}
    numbers = Numbers((whole[p] for p in places if p not in labels + text + keys), sheet.missing)

    def column(place: int) -> Column:
        cells, name = whole.pop(place), names[place]
        with sheet.naming_cells(lines, name, cells):
            if sheet.is_typed:
                return Column(name, place, cells)
            if place in text or place in keys:
                cells = without(cells, {spellings.DUMPED_NULL}.intersection(sheet.missing))
                return Column(name, place, cells if place in text else _keys(cells))
            typed = None if place in labels else _typed(cells, numbers, sheet.missing, choice)
            return Column(
                name, place, _labels(cells, name, sheet.missing) if typed is None else typed
            )

    columns = parallel_map(column, places, usable_cores())
    reals = (
        c.cells for c in columns if arrow.is_numeric(c.cells) and c.place not in sheet.row_names
    )
    totals.see_numbers(lines, [np.asarray(cells.cast(pa.float64(), safe=False)) for cells in reals])
    totals.report()
    return columns


def _joined(parts: list[Cells]) -> Cells:
    return pa.chunked_array(piece for part in parts for piece in getattr(part, "chunks", [part]))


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


def _typed(
    cells: Cells, numbers: Numbers, missing: Collection[str], choice: Choice
) -> Cells | None:
    """Whole numbers, real numbers or flags if every cell is one. None if the column is text."""
    sample = _spread(without(_spread(cells), missing))
    if len(sample) < min(len(cells), arrow.SAMPLE_ROWS) / 8:
        sample = _spread(without(cells, missing))
    if matching(sample, "-?[0-9]+").all():
        whole = parsed(cells, pa.int64(), missing)
        if whole is not None and not _has_codes(cells):
            return whole
        if matching(without(cells, missing), "[0-9]+", null=True).all():
            return None
    elif matching(sample, "(?i:true|false)").all():
        known = without(cells, missing)
        is_flags = matching(known, "(?i:true|false)", null=True).all()
        return pc.equal(pc.utf8_lower(known), "true") if is_flags else None
    elif 2 * matching(sample, spellings.NEARLY_A_NUMBER).sum() < len(sample):
        return None
    try:
        return pa.chunked_array([pa.array(numbers.read(cells), from_pandas=True)])
    except BadCell as bad:
        is_near = spellings.is_nearly_a_number(cells[bad.row].as_py())
        cause = bad if is_near else "expected a number, as in most of the column"
        raise BadCell(bad.row, f"{cause} (if it is text, name it in {choice.text_flag})") from None


def _spread(cells: Cells) -> Cells:
    """Known cells from all over the column."""
    known = cells.drop_null()
    size = max(1, len(known) // arrow.SAMPLE_ROWS)
    return pa.chunked_array(
        [piece.take(np.arange(0, len(piece), size)) for piece in known.chunks], known.type
    )


def _has_codes(cells: Cells) -> bool:
    """Leading zeros, and more digits than an int64 is sure to hold, mark a code."""
    lengths = pc.binary_length(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    return bool(pc.any(pc.or_(padded, pc.greater(lengths, 18))).as_py())

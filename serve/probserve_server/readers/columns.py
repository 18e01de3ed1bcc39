"""A whole table as typed columns, when no model says what they are."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.errors import FileError
from probserve_server.readers import spellings
from probserve_server.readers.cells import (
    BadCell,
    Cells,
    Numbers,
    flags,
    matching,
    require,
    without_missing,
)
from probserve_server.readers.header import Layout, guess_header, numbered, plain
from probserve_server.readers.sheets import Sheet, TextSheet

_log = logging.getLogger(__name__)
_SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class Choice:
    """Which columns to read, and how. Names match in any case."""

    columns: Sequence[str] = ()
    """These, in this order; all if empty."""
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    """Text even if they look like numbers."""
    keys: Sequence[str] = ()
    """Whole numbers, or else text as it is written: here `NA` is no missing cell."""
    header: bool | None = None
    text_flag: str = "--text"
    """How a message should spell `text`."""


@dataclass(frozen=True)
class Column:
    name: str
    cells: Cells
    """Typed, with null for a missing cell."""
    is_named: bool
    """False if the name is only its place in the file."""


def read_columns(sheet: Sheet, choice: Choice) -> list[Column]:
    """A binary file's columns keep their types. A text file's become numbers where they can."""
    headings, start = _headings(sheet, choice.header)
    names = [heading or numbered(place) for place, heading in enumerate(headings)]
    text, keys, ignored, chosen = (
        [place_of(name, names, sheet.name) for name in wanted]
        for wanted in (choice.text, choice.keys, choice.ignore, choice.columns)
    )
    places = [p for p in dict.fromkeys(chosen or range(len(names))) if p not in ignored]
    if not places:
        raise FileError(f"{sheet.name}: no column is left to read")
    for place in places:
        place_of(names[place], names, sheet.name)
    chunks = list(sheet.chunks(Layout(places, len(names), start)))
    if not chunks:
        raise FileError(f"{sheet.name} has no rows")
    lines = np.concatenate([chunk.lines for chunk in chunks])
    numbers = Numbers(cells[:_SAMPLE_ROWS] for cells in chunks[0].columns)
    columns = []
    for place in places:
        cells = pa.chunked_array([chunk.columns.pop(0) for chunk in chunks])
        if isinstance(sheet, TextSheet):
            with sheet.naming_cells(lines, names[place], cells):
                if place in keys:
                    cells = cells if place in text else _keys(cells)
                else:
                    cells = _mark_gaps(cells, names[place])
                    cells = cells if place in text else _typed(cells, numbers, choice.text_flag)
        columns.append(Column(names[place], cells, bool(headings[place])))
    return columns


def place_of(name: str, names: Sequence[str], source: str) -> int:
    places = [place for place, other in enumerate(names) if plain(other) == plain(name)]
    if len(places) > 1:
        raise FileError(f"{source} has two columns named {name!r}")
    if not places:
        raise FileError(f"{source} has no column {name!r}; it has {', '.join(names[:40])}")
    return places[0]


def _headings(sheet: Sheet, header: bool | None) -> tuple[list[str], int]:
    if not isinstance(sheet, TextSheet):
        return sheet.headings, 0
    if not sheet.sample:
        raise FileError(f"{sheet.name} has no rows")
    return guess_header(sheet.sample, sheet.name, header)


def _mark_gaps(cells: Cells, name: str) -> Cells:
    marked = without_missing(cells)
    # Among words, "none" or "NA" may be a real answer, so the reading is said aloud.
    if marked.null_count and not matching(marked[:_SAMPLE_ROWS], spellings.NUMBER).any():
        found = set(pc.unique(cells.filter(marked.is_null())).to_pylist()) - {""}
        if found:
            _log.info("column %s: read %s as missing", name, ", ".join(map(repr, sorted(found))))
    return marked


def _keys(cells: Cells) -> Cells:
    """pandas writes the whole numbers of a column that once had a gap as `1.0`."""
    if matching(cells, r"(0|-?[1-9][0-9]{0,17})(\.0)?").all():
        return pc.replace_substring(cells, ".0", "").cast(pa.int64())
    return cells


def _typed(cells: Cells, numbers: Numbers, text_flag: str) -> Cells:
    """Whole numbers, real numbers or flags if every cell is one, and otherwise the text."""
    gaps = flags(cells.is_null())
    # Leading zeros, and more digits than an int64 has, belong to a code such as a postcode.
    if matching(cells, "0[0-9]+|[0-9]{19,}").any() and (matching(cells, "[0-9]+") | gaps).all():
        return cells
    if (matching(cells, "-?[0-9]{1,18}") | gaps).all():
        return cells.cast(pa.int64())
    if (matching(cells, "(?i:true|false)") | gaps).all():
        return pc.equal(pc.utf8_lower(cells), "true")
    is_number = matching(cells, spellings.NEARLY_A_NUMBER)
    if 2 * is_number.sum() < (~gaps).sum():
        return cells
    try:
        require(is_number | gaps, "expected a number, as in most of the column")
        return pa.chunked_array([pa.array(numbers.read(cells), from_pandas=True)])
    except BadCell as bad:
        raise BadCell(bad.row, f"{bad} (if the column is text, name it in {text_flag})") from None

"""Finding where a table's data starts, and which of its columns are the model's."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers.cells import Row, is_missing, is_number

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    places: dict[int, int]
    """For each of the model's columns that the file has, its place in a row."""
    width: int
    """Cells in a row."""
    start: int
    """How many of the first rows are the header, and any title above it."""


def plain(heading: str) -> str:
    """A heading without its case, padding or choice of word separator."""
    return re.sub(r"[\s_]+", "_", heading.strip()).casefold()


def find_layout(
    sample: list[Row], name: str, columns: Sequence[ColumnShape], partial: bool
) -> Layout:
    """From a file's first rows. If `partial`, a header need not have all the model's columns."""
    names = {plain(column.name) for column in columns if column.name}
    start = next(
        (i for i, (_, cells) in enumerate(sample) if _has_data(cells, columns)), len(sample)
    )
    for index, row in enumerate(sample):
        headings = set(map(plain, row[1])) - {""}
        is_header = index == start - 1 and len(headings) >= len(sample[-1][1])
        if names and (names <= headings or is_header):
            layout = _by_name(row, index, name, columns, partial and headings <= names)
            break
    else:
        layout = Layout({place: place for place in range(len(columns))}, len(columns), start)
    _check_start(sample, name, layout)
    return layout


def _by_name(
    header: Row, index: int, name: str, columns: Sequence[ColumnShape], partial: bool
) -> Layout:
    number, headings = header[0], [plain(cell) for cell in header[1]]
    places = {}
    for position, column in enumerate(columns):
        count = headings.count(plain(column.name))
        if count > 1:
            raise FileError(f"{name}: line {number} has two columns named {column.name!r}")
        if count:
            places[position] = headings.index(plain(column.name))
        elif not partial:
            wanted = ", ".join(column.name for column in columns)
            raise FileError(
                f"{name}: line {number} has no column {column.name!r}; the model has {wanted}"
            )
    return Layout(places, len(headings), index + 1)


def _has_data(cells: list[str], columns: Sequence[ColumnShape]) -> bool:
    labelled = any(cell in column.labels for cell in cells for column in columns if column.labels)
    infinite = any(re.fullmatch(r"(?i)[+-]?inf(inity)?", cell) for cell in cells)
    return labelled or infinite or any(map(is_number, cells)) or all(map(is_missing, cells))


def _check_start(sample: list[Row], name: str, layout: Layout) -> None:
    if layout.start > 1:
        _log.warning("%s: passed over the text above line %d", name, sample[layout.start - 1][0])
    for number, cells in sample[layout.start : layout.start + 1]:
        if layout.start and all(re.fullmatch("-*", cell) for cell in cells):
            raise FileError(
                f"{name}: line {number} could be a row of units, a rule or a missing row; "
                "delete it, or write its cells as NA"
            )
        # pandas numbers the columns of a frame that has no names.
        if not layout.start and len(cells) > 2 and cells == [str(i) for i in range(len(cells))]:
            _log.warning("%s: line %d is read as data, though it may be a header", name, number)

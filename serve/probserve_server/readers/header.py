"""Finding where a table's data starts, and what its columns are called."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers.delimited import Row
from probserve_server.readers.spellings import is_missing, is_nearly_a_number, is_number

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    places: list[int]
    """The columns to read, by their place in a row."""
    width: int
    """Cells in a row."""
    start: int = 0
    """How many of the first rows are the header, and any title above it."""


def plain(heading: str) -> str:
    """A heading without its case, padding or choice of word separator."""
    return re.sub(r"[\s_]+", "_", heading.strip()).casefold()


def numbered(place: int) -> str:
    """The name of a column that has none."""
    return f"column_{place + 1}"


def header_for_model(sample: list[Row], name: str, columns: Sequence[ColumnShape]) -> Row | int:
    """The row that names a model's columns. If there is none, the count of rows above the data."""
    names = {plain(column.name) for column in columns if column.name}
    start = next(
        (i for i, (_, cells) in enumerate(sample) if _has_data(cells, columns)), len(sample)
    )
    for index, row in enumerate(sample):
        headings = set(map(plain, row[1])) - {""}
        is_header = index == start - 1 and len(headings) >= len(sample[-1][1])
        if names and (names <= headings or is_header):
            for number, cells in sample[:index]:
                if len(cells) == len(row[1]) > 1 and all(map(is_number, cells)):
                    raise FileError(
                        f"{name}: line {number} has data above the header, in line {row[0]}"
                    )
            _check_start(sample, name, index + 1)
            return row
    _check_start(sample, name, start)
    return start


def _has_data(cells: list[str], columns: Sequence[ColumnShape]) -> bool:
    labelled = any(cell in column.labels for cell in cells for column in columns if column.labels)
    infinite = any(re.fullmatch(r"(?i)[+-]?inf(inity)?", cell) for cell in cells)
    return labelled or infinite or any(map(is_number, cells)) or all(map(is_missing, cells))


def guess_header(sample: list[Row], name: str, has_header: bool | None) -> tuple[list[str], int]:
    """With no model to go by: the headings, all empty if there are none, and where data starts."""
    width = Counter(len(cells) for _, cells in sample[len(sample) // 2 :]).most_common(1)[0][0]
    used = [p for p in range(width) if any(any(cells[p : p + 1]) for _, cells in sample)]
    top = next((i for i in range(len(sample)) if not _is_title(sample, i, used)), 0)
    if has_header is None:
        has_header = _is_header(sample, top, name)
    _check_start(sample, name, top + has_header, has_header)
    if not has_header:
        return [""] * (used[-1] + 1), top
    headings = sample[top][1]
    size = max(used[-1], *(place for place, heading in enumerate(headings) if heading)) + 1
    return (headings + [""] * size)[:size], top + 1


def _is_title(sample: list[Row], index: int, used: list[int]) -> bool:
    """A spreadsheet pads a title with separators, so it is the filled cells that count."""
    cells = sample[index][1]
    filled = [cell for cell in cells if cell]
    if len(cells) <= used[-1]:
        return True
    sparse = 2 * len(filled) <= len(used) or (len(filled) == 2 and filled[0].endswith(":"))
    if not (sparse and cells[used[0]]) or is_nearly_a_number(filled[0]):
        return False
    return any(
        _names_numbers(sample, later) or (len(filled) == 1 and _names_labels(sample, later, used))
        for later in range(index + 1, min(index + 8, len(sample)))
    )


def _names_labels(sample: list[Row], index: int, used: list[int]) -> bool:
    """Whether the row, and all above it, are words that never come again in columns that repeat."""
    columns = [_column(sample[index + 1 :], place) for place in used]
    above = {cell for _, cells in sample[: index + 1] for cell in cells}
    cells = sample[index][1]
    return (
        sum(not (is_missing(cell) or is_nearly_a_number(cell)) for cell in cells) >= len(used)
        and all(above.isdisjoint(column) for column in columns)
        and any(2 * len(set(column)) <= len(column) for column in columns)
    )


def _names_numbers(sample: list[Row], index: int) -> bool:
    """Whether the row has text above a column of numbers, and no number itself."""
    return _text_above_numbers(sample, index) and not any(map(is_number, sample[index][1]))


def _text_above_numbers(sample: list[Row], index: int) -> bool:
    for place, cell in enumerate(sample[index][1]):
        below = _column(sample[index + 1 :], place)
        is_text = not (is_missing(cell) or is_nearly_a_number(cell))
        if is_text and 2 * sum(map(is_nearly_a_number, below)) > len(below):
            return True
    return False


def _is_header(sample: list[Row], index: int, name: str) -> bool:
    number, cells = sample[index]
    if _text_above_numbers(sample, index):
        return True
    texts = {p: c for p, c in enumerate(cells) if not (is_missing(c) or is_nearly_a_number(c))}
    recurs = [cell in _column(sample[index + 1 :], place) for place, cell in texts.items()]
    if texts and not any(recurs) and not any(map(is_number, cells)):
        return True
    if index == 0 and (any(recurs) or not texts) and not _numbers_as_headings(sample):
        return False
    raise FileError(
        f"{name}: line {number} could be the header or the first row; add --header or --no-header"
    )


def _numbers_as_headings(sample: list[Row]) -> bool:
    """Whether the first row counts from 0, or has rising whole numbers above fractions."""
    cells = [cell for cell in sample[0][1] if cell]
    if len(cells) < 2 or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in cells):
        return False
    numbers = list(map(int, cells))
    below = [cell.isdigit() for _, row in sample[1:] for cell in row if is_number(cell)]
    rises = numbers == sorted(set(numbers)) and 10 * sum(below) < len(below)
    return rises or numbers == list(range(len(numbers)))


def _column(rows: list[Row], place: int) -> list[str]:
    return [
        cells[place] for _, cells in rows if place < len(cells) and not is_missing(cells[place])
    ]


def _check_start(sample: list[Row], name: str, start: int, has_header: bool = True) -> None:
    if start > has_header:
        _log.warning("%s: passed over the text above line %d", name, sample[start - has_header][0])
    for number, cells in sample[start : start + 1]:
        if start and all(re.fullmatch("-*", cell) for cell in cells):
            raise FileError(
                f"{name}: line {number} could be a row of units, a rule or a missing row; "
                "delete it, or write its cells as NA"
            )
        # pandas numbers the columns of a frame that has no names.
        if not start and len(cells) > 2 and cells == [str(i) for i in range(len(cells))]:
            _log.warning("%s: line %d is read as data, though it may be a header", name, number)

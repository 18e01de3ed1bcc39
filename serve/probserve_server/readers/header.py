"""Finding where a table's data starts, and what its columns are called."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from probserve_server.errors import FileError
from probserve_server.models import names
from probserve_server.models.base import ColumnShape
from probserve_server.models.calls import Array
from probserve_server.readers.sheet import Row
from probserve_server.readers.spellings import is_missing, is_nearly_a_number, is_number

_log = logging.getLogger(__name__)
_COMMENT = re.compile("#+( (?!of )|$)|%$")
_ENOUGH_ROWS = 5  # To tell that a row of numbers is unlike the rest.


def find_header(
    rows: Iterator[Row],
    name: str,
    unit: str,
    has_header: bool | None,
    model: Sequence[ColumnShape],
    is_printed: bool = False,
) -> tuple[list[str], int]:
    """The headings, empty where there is none, and the line at which the data starts.

    `model` is the columns that the table should have, if they are known. `is_printed` says that
    rows start with a quote or are split by spaces, as R and pandas print them with their names.
    """
    sample = _Sample(rows, name, unit, model, is_printed)
    if has_header is not False and (top := sample.row_of_names()) is not None:
        has_header = True
    else:
        top = sample.below_titles(has_header)
        has_header = sample.is_header(top) if has_header is None else has_header
    top = top if has_header else sample.first_with_numbers(top)
    if top:
        _log.warning("%s: passed over the text above %s %d", name, unit, sample.lines[top])
    if not has_header:
        return [""] * max(sample.used[-1] + 1, min(len(model), sample.width)), sample.lines[top]
    return sample.headings(top), max(sample.lines[top], sample.last_comment) + 1


class _Sample:
    """A table's first rows. A cell is missing, a value (a number or a known label) or a word."""

    def __init__(
        self, rows: Iterator[Row], name: str, unit: str, model: Sequence[ColumnShape], printed: bool
    ) -> None:
        self._name, self._unit, self._model, self._is_printed = name, unit, model, printed
        self._labels = {names.fold(label) for column in model for label in column.labels}
        filled = (row for row in rows if any(row[1]))
        comments, found = [], list[Row]()
        for row in itertools.islice(filled, 100_000):
            if not _COMMENT.match(row[1][0]):
                found = [row, *itertools.islice(filled, 20)]
                break
            comments.append(row)
        if not found:
            raise FileError(f"{name} has no rows")
        found += itertools.islice(filled, min(200, 20_000 // len(found[-1][1])))
        found = [found[0], *(row for row in found[1:] if not _COMMENT.match(row[1][0]))]
        self.width = Counter(len(cells) for _, cells in found[len(found) // 2 :]).most_common()[0][
            0
        ]
        self.used = [p for p in range(self.width) if any(any(r[p : p + 1]) for _, r in found)] or [
            0
        ]
        self.lines = [line for line, _ in comments + found]
        self.rows = [self._uncommented(cells) for _, cells in comments] + [r for _, r in found]
        self._comments, self.last_comment = len(comments), comments[-1][0] if comments else 0

    def row_of_names(self) -> int | None:
        """The row that names every column of the model."""
        wanted = [column.name for column in self._model]
        if not (wanted and all(wanted)):
            return None
        order = [*range(self._comments, len(self.rows)), *reversed(range(self._comments))]
        top = next((i for i in order if all(names.match(wanted, self.rows[i]))), None)
        for index in range(self._comments, top or 0):
            if len(cells := self.rows[index]) == self.width > 1 and all(map(is_number, cells)):
                raise self._fault(index, f"has data above the header, in {self._at(top or 0)}")
        return top

    def below_titles(self, has_header: bool | None) -> int:
        first = self._comments
        if first and has_header is not False and not self._names_values(first):
            cells = self.rows[first - 1]  # NumPy's savetxt puts a # before the header.
            if len(cells) == self.width and (has_header or not any(map(is_number, cells))):
                return first - 1
        tops = (i for i in range(first, len(self.rows)) if not self._is_title(i, has_header))
        return next(tops, first)

    def first_with_numbers(self, top: int) -> int:
        """With no header, a short row that has numbers is no title. It will be refused."""
        above = range(self._comments, top)
        return next((i for i in above if any(map(is_number, self.rows[i][:99]))), top)

    def is_header(self, index: int) -> bool:
        cells = self.rows[index]
        words = {place: cell for place, cell in enumerate(cells) if self._is_word(cell)}
        recurs = any(word in self._below(index, place) for place, word in words.items())
        numbered, names_values = self._numbers_as_headings(index), self._names_values(index)
        if not any(map(is_number, cells)):
            if names_values or index < self._comments:
                return True
            if words and not recurs:
                _log.info("%s: %s is taken for the header", self._name, self._at(index))
                return True
        elif numbered and names_values:
            return True
        if not numbered and (not words or (recurs and not names_values)):
            return False
        doubt = "could be the header or the first row; add --header or --no-header"
        raise self._fault(index, doubt)

    def headings(self, index: int) -> list[str]:
        cells, start = self.rows[index], max(index + 1, self._comments)
        if any(all(re.fullmatch("-*", c) for c in row) for row in self.rows[start : start + 1]):
            doubt = "could be a row of units, a rule or a missing row"
            raise self._fault(start, f"{doubt}; delete it, or write its cells as NA")
        if len(cells) == self.used[-1] and self._has_row_names(index):
            _log.warning("%s: the header is a cell short, so rows start with a name", self._name)
            cells = ["", *cells]
        return cells[: max([self.used[-1], *(p for p, heading in enumerate(cells) if heading)]) + 1]

    def _uncommented(self, cells: list[str]) -> list[str]:
        """Alone in its cell, a # may be a heading."""
        if cells[0] == "#" and len(cells) == self.width and not self._is_printed:
            return cells
        first, *rest = (
            cell.removesuffix(",") for cell in [cells[0].lstrip("# ").removeprefix("%"), *cells[1:]]
        )
        return [first, *rest] if first or not rest else rest

    def _is_title(self, index: int, has_header: bool | None) -> bool:
        """A spreadsheet pads a title with separators, so it is the filled cells that count."""
        cells, used = self.rows[index], self.used
        if len(cells) <= used[-1]:
            return has_header is False or not self._is_short_header(index, bool(has_header))
        filled = [cell for cell in cells if cell]
        sparse = 2 * len(filled) <= len(used) or (len(filled) == 2 and filled[0].endswith(":"))
        sparse |= len(used) == 1 and self.lines[index] + 1 not in self.lines[index + 1 :][:1]
        if not (sparse and filled and self._is_word(filled[0])):
            return False
        return any(
            (self._names_values(later) and not any(map(is_number, self.rows[later])))
            or (len(filled) == 1 and self._names_labels(later))
            for later in range(index + 1, min(index + 8, len(self.rows)))
        )

    def _is_short_header(self, index: int, is_said: bool) -> bool:
        """Words right above the data, for all its columns but one. One word may be a title."""
        cells, data = self.rows[index], next(iter(self.rows[index + 1 :]), [])
        return (
            len(cells) == self.used[-1]
            and (is_said or all(map(self._is_word, cells)))
            and any(map(self._is_value, data))
            and not self._names_values(index + 1)
            and (len(cells) > 1 or self._has_row_names(index))
        )

    def _has_row_names(self, index: int) -> bool:
        """R's write.table has no heading for the rows' names, which are distinct."""
        below = self._below(index, 0)
        counts = below in ([str(n + first) for n in range(len(below))] for first in (0, 1))
        is_numbered = self._is_printed and 2 * sum(map(str.isdecimal, below)) > len(below)
        return (
            self.used[-1] + 1 != len(self._model)
            and len(set(below)) == len(self.rows) - index - 1 > 0
            and (counts or is_numbered or not any(map(is_number, below)))
        )

    def _names_values(self, index: int) -> bool:
        """Whether the row has a word above a column of values."""
        cells = self.rows[index] if index < len(self.rows) else []
        columns = (self._below(index, p) for p, cell in enumerate(cells) if self._is_word(cell))
        return any(2 * sum(map(self._is_value, column)) > len(column) for column in columns)

    def _names_labels(self, index: int) -> bool:
        """Whether the row and all above it are words that never recur in columns that repeat."""
        columns = [self._below(index, place) for place in self.used]
        above = {cell for cells in self.rows[: index + 1] for cell in cells}
        return (
            sum(map(self._is_word, self.rows[index])) >= len(self.used)
            and all(above.isdisjoint(column) for column in columns)
            and any(2 * len(set(column)) <= len(column) for column in columns)
        )

    def _numbers_as_headings(self, index: int) -> bool:
        """Whether the row's numbers could be places, years or a scale, unlike those below them."""
        cells = {p: cell for p, cell in enumerate(self.rows[index]) if is_number(cell)}
        below = [cell for p in cells for cell in self._below(index, p) if is_number(cell)]
        if not below:
            return False
        row, rest = _values(list(cells.values())), _values(below)
        steps, is_whole = np.diff(row), all(map(str.isdecimal, cells.values()))
        over_fractions = is_whole and 10 * sum(map(str.isdecimal, below)) < len(below)
        has_enough = len(self.rows) - index > _ENOUGH_ROWS
        if is_whole and (row == np.arange(len(row))).all():  # pandas' names for unnamed columns.
            if len(row) == 1:
                return over_fractions or bool(has_enough and rest.min() > 1)
            return len(row) > 2 or not self._model or bool(rest.max() > 1 or over_fractions)
        if len(set(row)) < max(2, len(row)):
            return False
        if is_whole and _are_years(row).all():
            return bool(over_fractions or _are_years(rest).mean() < 0.5)
        rises = (steps > 0).all()
        if not has_enough and (self._model or not rises):  # Rows typed by hand are often 1,2,3.
            return False
        is_cornered = not self.rows[index][0] and all(r[0] for r in self.rows[index + 1 :])
        gap = max(row.min() - rest.max(), rest.min() - row.max())
        is_scale = has_enough and len(row) > 2 and gap > np.ptp(rest) / 20
        return bool(over_fractions or (rises and (is_scale or (is_whole and is_cornered))))

    def _below(self, index: int, place: int) -> list[str]:
        rows = self.rows[max(index + 1, self._comments) :]
        return [r[place] for r in rows if place < len(r) and not is_missing(r[place])]

    def _is_value(self, cell: str) -> bool:
        return is_nearly_a_number(cell) or names.fold(cell) in self._labels

    def _is_word(self, cell: str) -> bool:
        return not (is_missing(cell) or self._is_value(cell))

    def _at(self, index: int) -> str:
        return f"{self._unit} {self.lines[index]}"

    def _fault(self, index: int, problem: str) -> FileError:
        return FileError(f"{self._name}: {self._at(index)} {problem}")


def _values(cells: list[str]) -> Array:
    numbers = [float(cell.replace("\N{MINUS SIGN}", "-").replace(",", ".")) for cell in cells]
    return np.clip(numbers, -1e300, 1e300)


def _are_years(numbers: Array) -> Array:
    return (numbers > 1800) & (numbers < 2200)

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
from probserve_server.readers.sheet import Row
from probserve_server.readers.spellings import is_missing, is_nearly_a_number, is_number

_log = logging.getLogger(__name__)


def find_header(
    rows: Iterator[Row], name: str, unit: str, has_header: bool | None, model: Sequence[ColumnShape]
) -> tuple[list[str], int]:
    """The headings, empty where there is none, and the line at which the data starts.

    `model` is the columns that the table should have, if they are known.
    """
    sample = _Sample(rows, name, unit, model)
    if has_header is not False and (top := sample.row_of_names()) is not None:
        has_header = True
    else:
        top = sample.below_titles(has_header)
        has_header = sample.is_header(top) if has_header is None else has_header
    if top:
        _log.warning("%s: passed over the text above %s %d", name, unit, sample.lines[top])
    if not has_header:
        return [""] * max(sample.used[-1] + 1, min(len(model), sample.width)), sample.lines[top]
    return sample.headings(top), sample.lines[top] + 1


class _Sample:
    """A table's first rows. A cell is missing, a value (a number or a known label) or a word."""

    def __init__(
        self, rows: Iterator[Row], name: str, unit: str, model: Sequence[ColumnShape]
    ) -> None:
        self._name, self._unit, self._model = name, unit, model
        self._labels = {names.fold(label) for column in model for label in column.labels}
        filled = (row for row in rows if any(row[1]))
        found = list(itertools.islice(filled, 20))
        if not found:
            raise FileError(f"{name} has no rows")
        found += itertools.islice(filled, min(200, 20_000 // len(found[-1][1])))
        self.lines, self.rows = [line for line, _ in found], [cells for _, cells in found]
        self.width = Counter(map(len, self.rows[len(found) // 2 :])).most_common(1)[0][0]
        self._comments = next((i for i, r in enumerate(self.rows) if not self._is_comment(r)), 0)
        if self._comments:  # NumPy's savetxt puts a # before the header.
            first, *rest = self.rows[self._comments - 1]
            first = first if len(rest) < self.width and first == "#" else first.lstrip("# ")
            self.rows[self._comments - 1] = [first, *rest] if first else rest or [first]
        body = self.rows[max(0, self._comments - 1) :]
        self.used = [p for p in range(self.width) if any(any(r[p : p + 1]) for r in body)] or [0]

    def row_of_names(self) -> int | None:
        """The row that names every column of the model."""
        wanted = [column.name for column in self._model]
        if not (wanted and all(wanted)):
            return None
        top = next((i for i, row in enumerate(self.rows) if all(names.match(wanted, row))), None)
        for index, cells in enumerate(self.rows[: top or 0]):
            if len(cells) == self.width > 1 and all(map(is_number, cells)):
                raise self._fault(index, f"has data above the header, in {self._at(top or 0)}")
        return top

    def below_titles(self, has_header: bool | None) -> int:
        first = self._comments
        if first and has_header is not False and len(self.rows[first - 1]) == self.width:
            first -= not self._names_values(first)
        top = next((i for i in range(first, len(self.rows)) if not self._is_title(i)), first)
        # A model without names has no use for the header, however many rows it takes.
        while self._model and not self._model[0].name and self._names_values(top + 1):
            if any(map(self._is_value, self.rows[top] + self.rows[top + 1])):
                break
            top += 1
        return top

    def is_header(self, index: int) -> bool:
        cells = self.rows[index]
        words = {place: cell for place, cell in enumerate(cells) if self._is_word(cell)}
        recurs = any(word in self._below(index, place) for place, word in words.items())
        numbered = self._numbers_as_headings(index)
        if not any(map(is_number, cells)):
            if self._names_values(index) or (words and not recurs):
                return True
        elif numbered and self._names_values(index):
            return True
        if not numbered and (not words or (recurs and not self._names_values(index))):
            return False
        raise self._fault(
            index, "could be the header or the first row; add --header or --no-header"
        )

    def headings(self, index: int) -> list[str]:
        cells = self.rows[index]
        if any(all(re.fullmatch("-*", c) for c in row) for row in self.rows[index + 1 : index + 2]):
            doubt = "could be a row of units, a rule or a missing row"
            raise self._fault(index + 1, f"{doubt}; delete it, or write its cells as NA")
        if self._heads_row_names(index):
            _log.warning("%s: the header is a cell short, so rows start with a name", self._name)
            cells = ["", *cells]
        return cells[: max([self.used[-1], *(p for p, heading in enumerate(cells) if heading)]) + 1]

    def _is_comment(self, cells: list[str]) -> bool:
        is_marked = re.match("#(?!N/A| of )", cells[0])
        return bool(is_marked) and not (len(cells) == self.width and any(map(is_number, cells)))

    def _is_title(self, index: int) -> bool:
        """A spreadsheet pads a title with separators, so it is the filled cells that count."""
        cells, used = self.rows[index], self.used
        if len(cells) <= used[-1]:
            # A short row of values is data that has lost a cell, and will be refused.
            return any(map(self._is_word, cells)) and not self._heads_row_names(index)
        filled = [cell for cell in cells if cell]
        sparse = 2 * len(filled) <= len(used) or (len(filled) == 2 and filled[0].endswith(":"))
        if not (sparse and filled and self._is_word(filled[0])):
            return False
        return any(
            (self._names_values(later) and not any(map(is_number, self.rows[later])))
            or (len(filled) == 1 and self._names_labels(later))
            for later in range(index + 1, min(index + 8, len(self.rows)))
        )

    def _heads_row_names(self, index: int) -> bool:
        """R's write.table has no heading for the rows' names, which are distinct."""
        below = self._below(index, 0)
        return (
            len(self.rows[index]) == self.used[-1] != len(self._model) - 1
            and not any(map(self._is_value, self.rows[index]))
            and len(set(below)) == len(self.rows) - index - 1 > 0
            and (all(map(str.isdecimal, below)) or not any(map(is_number, below)))
            and not (self._names_values(index + 1) or self._names_labels(index + 1))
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
        """Whether the row's numbers rise, as years or places would, unlike those below them."""
        cells = {p: cell for p, cell in enumerate(self.rows[index]) if is_number(cell)}
        below = [cell for p in cells for cell in self._below(index, p) if is_number(cell)]
        if not below or all(cell in self._below(index, p) for p, cell in cells.items()):
            return False
        row, rest = (np.array([_value(c) for c in part]) for part in (cells.values(), below))
        steps, is_whole = np.diff(row), all(map(str.isdecimal, cells.values()))
        over_fractions = is_whole and 10 * sum(map(str.isdecimal, below)) < len(below)
        if is_whole and (row == np.arange(len(row))).all():  # pandas' names for unnamed columns.
            return len(row) > 1 or over_fractions
        if len(row) == 1 or abs(np.sign(steps).sum()) < len(steps):
            return False
        is_apart = row.min() > rest.max() or row.max() < rest.min()
        if is_whole and row.min() > 1800 and row.max() < 2200:
            return bool(over_fractions or not rest.min() <= row[0] <= rest.max())
        if self._model and len(self.rows) - index < 6:  # Rows typed by hand are often 1,2,3.
            return False
        is_cornered = not self.rows[index][0] and all(r[0] for r in self.rows[index + 1 :])
        is_scale = len(row) > 3 and len(self.rows) > 5 and is_apart and np.allclose(steps, steps[0])
        return bool(steps[0] > 0 and (over_fractions or is_scale or (is_whole and is_cornered)))

    def _below(self, index: int, place: int) -> list[str]:
        rows = self.rows[index + 1 :]
        return [
            cells[place] for cells in rows if place < len(cells) and not is_missing(cells[place])
        ]

    def _is_value(self, cell: str) -> bool:
        return is_nearly_a_number(cell) or names.fold(cell) in self._labels

    def _is_word(self, cell: str) -> bool:
        return not (is_missing(cell) or self._is_value(cell))

    def _at(self, index: int) -> str:
        return f"{self._unit} {self.lines[index]}"

    def _fault(self, index: int, problem: str) -> FileError:
        return FileError(f"{self._name}: {self._at(index)} {problem}")


def _value(cell: str) -> float:
    return float(cell.replace("\N{MINUS SIGN}", "-").replace(",", "."))

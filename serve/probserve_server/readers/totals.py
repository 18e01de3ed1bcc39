"""Noticing a row of totals, which a spreadsheet's author sees as no row of the table."""

import logging
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.models.calls import Array
from probserve_server.readers.cells import Cells, is_text
from probserve_server.readers.sheet import Chunk, Sheet

_log = logging.getLogger(__name__)
_WORDS = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean", "summe", "gesamt")
_CASES = (str.lower, str.upper, str.title, str.capitalize)
_LABELS = pa.array([case(word) + end for word in _WORDS for case in _CASES for end in ("", ":")])


class Totals:
    """Sees a table a chunk at a time. The row is only named: leaving it out could lose data."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._labelled = self._rows = 0
        self._sums: Array | float = 0.0
        self._ends: dict[str, tuple[int, Array]] = {}

    def see_labels(self, chunk: Chunk) -> None:
        """The chunk's first column is the table's."""
        if not self._labelled and is_text(cells := chunk.columns[0]):
            row = pc.index(pc.is_in(cells, _LABELS.cast(cells.type)), True).as_py()
            self._labelled = chunk.lines[row] if row >= 0 else 0

    def see_numbers(self, lines: Array, columns: Iterable[Cells]) -> None:
        reals = (cells.cast(pa.float64(), safe=False) for cells in columns)
        facts = np.array([[x.as_py() for x in (_sum(c), c[0], c[-1])] for c in reals], float)
        facts = facts.reshape(-1, 3)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums += facts[:, 0]
        self._rows += len(lines)
        self._ends.setdefault("first", (lines[0], facts[:, 1]))
        self._ends["last"] = lines[-1], facts[:, 2]

    def report(self) -> None:
        summed = (line for line, row in self._ends.values() if self._is_sum(row))
        if line := next(summed, self._labelled):
            message = "%s: %s %d looks like a total, and is read as a row; if it is one, delete it"
            _log.warning(message, self._sheet.name, self._sheet.unit, line)

    def _is_sum(self, row: Array) -> bool:
        """In at least half of its cells, since an id or a rate is not added up."""
        adds_up = np.isclose(row, self._sums / 2, rtol=1e-3, atol=0) & (row != 0)
        return bool(self._rows > 3 and 2 * adds_up.sum() >= max(1, (~np.isnan(row)).sum()))


def _sum(cells: Cells) -> pa.Scalar:
    total = pc.sum(cells, min_count=0)
    return (
        pc.sum(cells.filter(pc.is_finite(cells)), min_count=0) if np.isnan(total.as_py()) else total
    )

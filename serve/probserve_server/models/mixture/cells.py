"""A call's rows, by position or by column name, as checked cells."""

from typing import Any

import numpy as np

from probserve_server.errors import InvalidField
from probserve_server.models import inputs, names
from probserve_server.models.base import ColumnShape
from probserve_server.models.calls import Array, Columns, Flags, Payload, Texts
from probserve_server.models.mixture.spec import MixtureSpec

_FLAGS: dict[Any, bool] = {0: False, 1: True}


class CellReader:
    def __init__(self, spec: MixtureSpec) -> None:
        self._names = spec.columns or ()
        self._counts = np.array(spec.categories)
        self._categorical = np.flatnonzero(self._counts)
        self._columns = spec.row_shapes()[0].columns
        self.width = len(self._counts)

    def measure(self, field: str, payload: Payload | None) -> tuple[int, int]:
        """The rows that `read` would give and the bytes that it would allocate."""
        if self._names and isinstance(payload, Columns):
            known = [payload.cells[place] for places in self._match(payload) for place in places]
            payload = Columns(known, payload.ordered)
        return inputs.measure(field, payload, self.width)

    def read(self, field: str, payload: Payload | None) -> tuple[Array, bool]:
        """float64 [rows, width] with NaN for a gap, and whether there is no gap."""
        if self._names and isinstance(payload, Columns):
            payload = self._by_name(field, payload)
        cells = inputs.matrix(field, payload, self.width)
        complete = np.count_nonzero(np.isfinite(cells)) == cells.size
        if not complete:
            inputs.require(field, cells, ~np.isinf(cells), "a finite number, or NaN if missing")
        if len(self._categorical):
            self._check_categories(field, cells)
        return cells, bool(complete)

    def _check_categories(self, field: str, cells: Array) -> None:
        good = np.isnan(cells) | (self._counts == 0) | inputs.is_code(cells, self._counts)
        if not good.all():
            column = np.argwhere(~good)[0, 1]
            inputs.require(field, cells, good, f"a category from 0 to {self._counts[column] - 1}")

    def _by_name(self, field: str, table: Columns) -> Array:
        """`values` needs every column, and may have more. `given` may have any of them."""
        matches = self._match(table)
        used = {place for places in matches for place in places}
        expected = f"the model's columns are {', '.join(self._names)}"
        if field == "given" and len(used) < len(table.cells) and not (table.stored and used):
            stranger = next(n for place, (n, _) in enumerate(table.cells) if place not in used)
            raise InvalidField(field, f"unknown column {stranger[:130]!r}; {expected}")
        found = {}
        for index, (name, places) in enumerate(zip(self._names, matches, strict=True)):
            if len(places) > 1:
                raise InvalidField(field, f"column {name!r} comes twice")
            if places:
                found[index] = name, self._numbers(field, index, table.cells[places[0]][1])
            elif field != "given":
                raise InvalidField(
                    field, f"column {name!r} is absent; {expected}, and NaN marks a missing cell"
                )
        cells = np.full((inputs.column_length(field, list(found.values())), self.width), np.nan)
        for index, (_, column) in found.items():
            cells[:, index] = column
        return cells

    def _match(self, table: Columns) -> list[list[int]]:
        return names.match(self._names, (name for name, _ in table.cells))

    def _numbers(self, field: str, index: int, cells: Array | Texts) -> Array:
        column = self._columns[index]
        if not isinstance(cells, Texts) and not _holds_labels(cells, column):
            return cells
        sent = cells if isinstance(cells, Texts) else cells.tolist()
        if isinstance(cells, Flags):
            sent = [_FLAGS.get(cell, cell) for cell in sent]
        codes: dict[Any, float | None] = {"": np.nan}
        for row, cell in enumerate(sent):
            if cell not in codes and cell == cell:
                is_number = not isinstance(cell, str | bool)
                label = _spelling(cells[row] if is_number else cell, column)
                if (code := column.code(label)) is None:
                    problem = f"row {row}, column {column.name!r} is {cell!r:.80}"
                    raise InvalidField(field, f"{problem}; {column.expected}", row)
                codes[cell] = code
        return np.array([codes.get(cell, np.nan) for cell in sent], np.float64)


def _holds_labels(cells: Array, column: ColumnShape) -> bool:
    """Otherwise its numbers are real, or codes."""
    are_flags = cells.dtype == bool or isinstance(cells, Flags)
    name_labels = are_flags and any(column.code(word) is not None for word in ("true", "false"))
    return cells.ndim == 1 and (column.has_numbers or name_labels)


def _spelling(cell: Any, column: ColumnShape) -> str:
    """As a file would have it, so that the label is the same whichever way it came."""
    if isinstance(cell, bool) and column.has_numbers:
        return str(int(cell))
    return cell if isinstance(cell, str) else str(cell).removesuffix(".0")

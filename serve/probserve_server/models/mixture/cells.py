"""A call's rows, by position or by column name, as checked cells."""

from collections import Counter
from typing import Any

import numpy as np

from probserve_server.errors import InvalidField
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Columns, Payload, Texts
from probserve_server.models.mixture.spec import MixtureSpec


class CellReader:
    def __init__(self, spec: MixtureSpec) -> None:
        self._names = spec.columns or ()
        self._counts = np.array(spec.categories)
        self._categorical = np.flatnonzero(self._counts)
        self._columns = {column.name: column for column in spec.row_shapes()[0].columns}
        self._places = {name: place for place, name in enumerate(self._names)}
        self.width = len(self._counts)

    def measure(self, field: str, payload: Payload | None) -> tuple[int, int]:
        """The rows that `read` would give and the bytes that it would allocate."""
        if self._names and isinstance(payload, Columns):
            known = [column for column in payload.cells if column[0] in self._columns]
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
        sent = Counter(name for name, _ in table.cells)
        found = {name: cells for name, cells in table.cells if name in self._columns}
        expected = f"the model's columns are {', '.join(self._names)}"
        strangers = [name for name in sent if name not in found]
        if field == "given" and strangers and not (table.stored and found):
            raise InvalidField(field, f"unknown column {strangers[0]!r}; {expected}")
        if field != "given" and (absent := [name for name in self._names if name not in found]):
            raise InvalidField(
                field, f"column {absent[0]!r} is absent; {expected}, and NaN marks a missing cell"
            )
        if repeated := [name for name in found if sent[name] > 1]:
            raise InvalidField(field, f"column {repeated[0]!r} comes twice")
        numbers = [(name, self._numbers(field, name, cells)) for name, cells in found.items()]
        cells = np.full((inputs.column_length(field, numbers), self.width), np.nan)
        for name, column in numbers:
            cells[:, self._places[name]] = column
        return cells

    def _numbers(self, field: str, name: str, cells: Array | Texts) -> Array:
        column = self._columns[name]
        if not isinstance(cells, Texts) and not (column.numeric_codes and cells.ndim == 1):
            return cells
        codes: dict[Any, float] = column.codes if isinstance(cells, Texts) else column.numeric_codes
        labels = cells if isinstance(cells, Texts) else cells.tolist()
        try:
            return np.array([np.nan if c == "" or c != c else codes[c] for c in labels])
        except KeyError as error:
            label = error.args[0]
            row = labels.index(label)
            raise InvalidField(
                field, f"row {row}, column {name!r} is {label!r:.80}; {column.expected}", row
            ) from None

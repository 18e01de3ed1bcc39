"""Reading the rows of a pipeline that drops some of its columns, which may hold anything."""

from dataclasses import replace

import numpy as np

from probserve_server.errors import InvalidField
from probserve_server.models import inputs, names
from probserve_server.models.calls import Array, Columns, Payload, TokenIds
from probserve_server.models.mixture.cells import CellReader
from probserve_server.models.mixture.spec import MixtureSpec, Selection

_SEEN_ROWS = 255


class SelectingReader(CellReader):
    """Gives the used cells alone. A model with names also takes rows of just those."""

    def __init__(self, spec: MixtureSpec, selection: Selection) -> None:
        super().__init__(spec.model_copy(update={"selection": None}))
        self._selection, self._own_names = selection, spec.columns
        self._used = np.array(selection.used)
        self._is_dropped = ~np.isin(np.arange(selection.width), self._used)

    def measure(self, field: str, payload: Payload | None) -> tuple[int, int]:
        if not self._is_whole(field, payload):
            return super().measure(field, self._without_dropped(field, payload))
        rows, converted = inputs.measure(field, payload, self._selection.width)
        return rows, converted + 8 * rows * self.width

    def read(
        self, field: str, payload: Payload | None, accepts_new: bool = False
    ) -> tuple[Array, bool]:
        if not self._is_whole(field, payload):
            return super().read(field, self._without_dropped(field, payload), accepts_new)
        whole = inputs.matrix(field, payload, self._selection.width)
        # Checked here, so that the message counts the columns as the caller does.
        expected = "a finite number, or NaN if missing"
        inputs.require(field, whole, ~np.isinf(whole) | self._is_dropped, expected)
        return super().read(field, whole.take(self._used, axis=1), accepts_new)

    def preview(self, field: str, payload: Payload | None) -> Payload | None:
        """Enough of a measured payload's used cells to judge its gaps by."""
        if isinstance(payload, np.ndarray) and self._is_whole(field, payload):
            rows = payload.reshape(-1, self._selection.width)
            return rows[:: 1 + len(rows) // _SEEN_ROWS, self._used]
        return self._without_dropped(field, payload)

    def _is_whole(self, field: str, payload: Payload | None) -> bool:
        """Whether it has to be read as every column, by position."""
        width = self._selection.width
        if isinstance(payload, Columns) or not self._own_names:
            return not isinstance(payload, Columns)
        if isinstance(payload, TokenIds):
            return len(payload) > 0 and len(payload[0]) != self.width
        if not isinstance(payload, np.ndarray):
            return False
        if self.width == 1 and payload.shape == (width,):
            shapes = f"send [1, {width}] or [{width}, 1]"
            raise InvalidField(field, f"got {width} numbers, which may be one row or not; {shapes}")
        return payload.shape[-1:] != (self.width,) and not (self.width == payload.ndim == 1)

    def _without_dropped(self, field: str, table: Payload | None) -> Payload | None:
        if not isinstance(table, Columns) or not table.cells:
            return table
        if self._own_names:
            return self._by_own_names(field, table, self._own_names)
        if not table.ordered:
            return table
        if len(table.cells) != (width := self._selection.width):
            raise InvalidField(field, f"got {len(table.cells)} columns; expected {width}")
        return replace(table, cells=[table.cells[place] for place in self._used])

    def _by_own_names(self, field: str, table: Columns, own: tuple[str, ...]) -> Columns:
        found = names.match(own + self._left_out, (name for name, _ in table.cells))
        dropped = {place for places in found[len(own) :] for place in places}
        cells = [column for place, column in enumerate(table.cells) if place not in dropped]
        if not cells and field == "given":
            cells = [(own[0], np.broadcast_to(np.nan, len(table.cells[0][1])))]
        return replace(table, cells=cells)

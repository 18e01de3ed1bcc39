"""A request cut into smaller ones, whose answers laid end to end are its own.

An *output* is one entry of the results: a row, or for Sample a draw, with a row's draws adjacent.
A *cost* is in what the server's limits count: rows, or a language model's tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probserve import tensors
from probserve._descriptions import RowShape, VersionInfo
from probserve._errors import invalid
from probserve.v1.data_pb2 import Columns, Payload, TableRows, Tensor

_MAX_TOKENS = 64  # The server's default. Only the size of the pieces depends on it.
_LAST_OFFSET = 2**31 - 1


@dataclass(frozen=True)
class _Field:
    """A field of a request that may have a value for each row."""

    rows: int
    take: Callable[[slice], Any]
    """The field's value for some of the rows."""
    lengths: Callable[[], Sequence[int] | int] = lambda: 1
    """Each row's tokens, if it is text."""


@dataclass(frozen=True)
class Piece:
    message: Any
    outputs: range
    rows: range
    cost: int


class Slicer:
    """Slices one request message, for one version of its model."""

    def __init__(self, method: str, message: Any, version: VersionInfo) -> None:
        self._type = type(message)
        self._shared = {field.name: value for field, value in message.ListFields()}
        self._samples = method == "sample"
        self._draws = message.n if self._samples and message.HasField("n") else 1
        if self._draws < 1:
            raise invalid(f"n: got {self._draws}; expected 1 or more", "n")
        self._fields, self.rows = _per_row(self._shared, self._samples, version)
        self.outputs = self.rows * self._draws
        self._draw_cost = 1
        costs = np.zeros(self.rows, np.int64)
        if version.values.form == "text":
            self._draw_cost = max(1, self._shared.get("max_tokens", _MAX_TOKENS * self._samples))
            for name in self._fields.keys() & {"values", "given"}:
                costs += self._fields[name].lengths()
        self._costs = np.concatenate([[0], costs + float(self._draws * self._draw_cost)]).cumsum()
        """Of all the rows before each."""
        self.cost = int(self._costs[-1])

    def piece(self, output: int, budget: int) -> Piece:
        """From `output` on: whole rows if one fits `budget`, or else some of a row's draws."""
        row, draw = divmod(output, self._draws)
        stop = int(np.searchsorted(self._costs, self._costs[row] + budget, "right")) - 1
        if stop > row and not draw:
            rows, draws = range(row, stop), self._draws
        else:
            rows = range(row, row + 1)
            draws = min(self._draws - draw, max(1, budget // self._draw_cost))
        fields = {name: f.take(slice(rows.start, rows.stop)) for name, f in self._fields.items()}
        if self._samples:
            fields |= {"n": draws, **self._moved("row_offset", row)}
            fields |= self._moved("draw_offset", draw)
        left_out = (self._draws - draws) * self._draw_cost
        cost = int(self._costs[rows.stop] - self._costs[row]) - left_out
        outputs = range(output, output + len(rows) * draws)
        return Piece(self._type(**self._shared | fields), outputs, rows, cost)

    def is_shared(self, field: str) -> bool:
        """Whether every piece has the whole of the field, as when one row stands for all."""
        return field in self._shared and field not in self._fields

    def _moved(self, name: str, by: int) -> dict[str, int]:
        offset = self._shared.get(name, 0)
        if offset + by > _LAST_OFFSET:
            raise invalid(f"{name}: {offset} is too large for a call that must be split", name)
        return {name: offset + by}


def _per_row(
    request: dict[str, Any], samples: bool, version: VersionInfo
) -> tuple[dict[str, _Field], int]:
    """The fields that have a value for each row, and the number of rows."""
    shapes = {"values": version.values, "given": version.given}
    fields = {
        name: _payload(name, request[name], shapes[name]) for name in shapes if name in request
    }
    if "mask" in request:
        fields["mask"] = _tensor(request["mask"], version.values.choices, _encode)
    if "end" in request:
        fields["end"] = _Field(len(request["end"]), request["end"].__getitem__)
    lead = "given" if samples else "values"
    rows = fields[lead].rows if lead in fields else 1
    if not rows:
        raise invalid(f"{lead}: the batch is empty; expected at least one row", lead)
    # The server cannot check this: it sees only pieces, whose rows might happen to agree.
    for name, field in fields.items():
        if field.rows not in (1, rows):
            expected = "1" if rows == 1 else f"{rows}, one for each, or 1 for all"
            raise invalid(
                f"{name}: got {field.rows} rows for {rows} of {lead}; expected {expected}", name
            )
    return {name: field for name, field in fields.items() if field.rows > 1}, rows


def _payload(name: str, payload: Payload, shape: RowShape) -> _Field:
    form = payload.WhichOneof("form")
    if form == "tensor":
        return _tensor(payload.tensor, shape.width, lambda rows: {"tensor": _encode(rows)})
    if form == "columns":
        return _columns(name, payload.columns, shape)
    if form == "table_rows":
        return _table_rows(name, payload.table_rows)
    if form == "texts":
        texts = payload.texts.rows
        return _Field(
            len(texts),
            lambda part: {"texts": {"rows": texts[part]}},
            lambda: [len(text.split()) for text in texts],
        )
    ids = payload.token_ids.rows
    return _Field(
        len(ids),
        lambda part: {"token_ids": {"rows": ids[part]}},
        lambda: [len(row.ids) for row in ids],
    )


def _tensor(tensor: Tensor, width: int, wrap: Callable[[Any], Any]) -> _Field:
    array = tensors.read(tensor)
    rows = len(array) if array.ndim > 1 or width == 1 else 1
    return _Field(rows, lambda part: wrap(array[part]), lambda: array.shape[-1])


def _columns(name: str, table: Columns, shape: RowShape) -> _Field:
    cells: list[tuple[str, Any]] = [
        (c.name, c.labels.rows if c.HasField("labels") else tensors.read(c.tensor))
        for c in table.columns
    ]
    names = {column.name for column in shape.columns}
    used = [column for column in cells if column[0] in names] or cells
    rows = len(used[0][1]) if used else 0
    for column, found in used:
        if len(found) != rows:
            raise invalid(
                f"{name}: column {column!r} has shape [{len(found)}]; "
                f"expected [{rows}], the length of {used[0][0]!r}",
                name,
            )

    def take(part: slice) -> Any:
        columns = [_column(column, found[part]) for column, found in cells]
        return {"columns": Columns(columns=columns, ordered=table.ordered)}

    return _Field(rows, take)


def _column(name: str, cells: Any) -> Any:
    if isinstance(cells, np.ndarray):
        return {"name": name, "tensor": _encode(cells)}
    return {"name": name, "labels": {"rows": cells}}


def _table_rows(name: str, chosen: TableRows) -> _Field:
    if bool(chosen.indices) == bool(chosen.keys):
        raise invalid(f"{name}: expected either indices or keys, to choose rows of the table", name)

    def take(part: slice) -> Any:
        picks: Any = {"indices": chosen.indices[part], "keys": chosen.keys[part]}
        return {"table_rows": TableRows(table=chosen.table, array=chosen.array, **picks)}

    return _Field(len(chosen.indices or chosen.keys), take)


def _encode(array: Any) -> Tensor:
    tensor = Tensor()
    tensors.write(tensor, array)
    return tensor

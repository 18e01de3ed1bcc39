"""Requests into calls, and results into responses. Fields map to options and results by name."""

from typing import Any

import numpy as np

from probserve import tensors
from probserve.v1 import data_pb2
from probserve_server.errors import InvalidInput
from probserve_server.models.calls import (
    Array,
    Call,
    Columns,
    Outputs,
    Payload,
    TableRows,
    Texts,
    TokenIds,
)
from probserve_server.rpc.handlers import origin


def read_call(method: str, request: Any) -> tuple[Call, bool]:
    """The call, and whether its results are to be sent as bytes."""
    reader = _Reader()
    options = {}
    for field, value in request.ListFields():
        name, form = field.name, type(value)
        if form is data_pb2.Payload:
            value = reader.payload(name, value)
        elif form is data_pb2.Tensor:
            value = reader.tensor(name, value)
        elif field.is_repeated:
            value = value[:]
        options[name] = value
    raw = options.pop("raw_results", False) or reader.saw_bytes
    model, values, given = (
        options.pop("model", ""),
        options.pop("values", None),
        options.pop("given", None),
    )
    call = Call(model, method, values, given, options, size=reader.size, origin=origin.get())
    call.table_rows = reader.table_rows
    return call, raw


def write_outputs(response: Any, outputs: Outputs, raw: bool) -> None:
    for name, value in outputs.items():
        form = type(value)
        if form is np.ndarray:
            field = getattr(response, name)
            tensors.write(field.tensor if name == "values" else field, value, raw)
        elif form is Texts:
            getattr(response, name).texts.rows.extend(value)
        elif form is list:
            add = getattr(response, name).add
            for row in value:
                tensors.write(add(), row, raw)
        else:
            setattr(response, name, value)


class _Reader:
    """Reads one request's data, and notes its form and its size in bytes."""

    saw_bytes = False
    size = 0
    table_rows: dict[str, TableRows] | None = None

    def payload(self, field: str, payload: data_pb2.Payload) -> Payload | None:
        form = payload.WhichOneof("form")
        if form == "tensor":
            return self.tensor(field, payload.tensor)
        self.size += payload.ByteSize()
        if form == "texts":
            return Texts(payload.texts.rows)
        if form == "token_ids":
            return TokenIds(row.ids[:] for row in payload.token_ids.rows)
        if form == "columns":
            cells = [
                (column.name, self._column(field, column)) for column in payload.columns.columns
            ]
            return Columns(cells, payload.columns.ordered)
        if form == "table_rows":
            rows = payload.table_rows
            named = TableRows(rows.table, rows.array, rows.indices[:], rows.keys[:])
            self.table_rows = (self.table_rows or {}) | {field: named}
            return None
        raise InvalidInput(
            f"{field}: is empty; expected a tensor, texts, token_ids, columns or table_rows"
        )

    def tensor(self, field: str, tensor: data_pb2.Tensor) -> Array:
        try:
            array = tensors.read(tensor)
        except ValueError as error:
            raise InvalidInput(f"{field}: the tensor {error}") from None
        self.size += array.nbytes
        # Only an array that was read from bytes shares their read-only memory.
        self.saw_bytes |= not array.flags.writeable
        return array

    def _column(self, field: str, column: data_pb2.Columns.Column) -> Array | Texts:
        if column.HasField("labels"):
            return Texts(column.labels.rows)
        return self.tensor(f"{field} column {column.name[:130]!r}", column.tensor)

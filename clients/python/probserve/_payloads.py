"""Rows in a plain form, to and from the `Payload` message."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probserve import tensors
from probserve._rows import Columns, Flags, Plain, TableRows, Texts, TokenIds
from probserve.v1.data_pb2 import Payload


def write(payload: Payload, rows: Plain) -> None:
    """Fills an empty `payload`."""
    if isinstance(rows, np.ndarray):
        tensors.write(payload.tensor, rows)
    elif isinstance(rows, Texts):
        payload.texts.rows.extend(rows)
    elif isinstance(rows, TokenIds):
        for ids in rows:
            payload.token_ids.rows.add(ids=ids)
    elif isinstance(rows, Columns):
        payload.columns.SetInParent()
        payload.columns.ordered = rows.ordered
        for name, cells in rows.cells:
            column = payload.columns.columns.add(name=name)
            if isinstance(cells, Texts):
                column.labels.rows.extend(cells)
            else:
                tensors.write(column.tensor, cells)
                column.flags = isinstance(cells, Flags)
    else:
        chosen: Any = payload.table_rows
        chosen.table, chosen.array = rows.table, rows.array
        chosen.indices.extend(rows.indices)
        chosen.keys.extend(rows.keys)


def read(payload: Payload) -> Plain:
    """What `write` was given."""
    match payload.WhichOneof("form"):
        case "tensor":
            return tensors.read(payload.tensor)
        case "texts":
            return Texts(payload.texts.rows)
        case "token_ids":
            return TokenIds(row.ids[:] for row in payload.token_ids.rows)
        case "columns":
            cells = [(column.name, _read_cells(column)) for column in payload.columns.columns]
            return Columns(cells, payload.columns.ordered)
    chosen = payload.table_rows
    return TableRows(chosen.table, chosen.array, chosen.indices[:], chosen.keys[:])


def _read_cells(column: Any) -> NDArray[Any] | Texts:
    if column.HasField("labels"):
        return Texts(column.labels.rows)
    cells = tensors.read(column.tensor)
    return cells.view(Flags) if column.flags else cells

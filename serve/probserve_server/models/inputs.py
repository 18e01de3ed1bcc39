"""Checks that every kind makes on a call. Messages name the field, the row and what came."""

from typing import NoReturn

import numpy as np

from probserve_server.errors import InvalidInput
from probserve_server.models.calls import Array, Columns, Payload, Texts, TokenIds


def matrix(field: str, payload: Payload | None, width: int) -> Array:
    """`payload` as float64 [rows, width], with at least one row."""
    array = payload if type(payload) is np.ndarray else _as_array(field, payload, width)
    if not array.size and not (array.ndim == 2 and len(array)):
        refuse_empty(field)
    shape = array.shape
    if array.ndim == 1:
        array = array[:, None] if width == 1 else array[None]
    if array.ndim != 2 or array.shape[1] != width:
        raise InvalidInput(
            f"{field}: got shape {list(shape)}; expected rows of {width} numbers, [rows, {width}]"
        )
    return array.astype(np.float64, copy=False)


def refuse_empty(field: str) -> NoReturn:
    raise InvalidInput(f"{field}: the batch is empty; expected at least one row")


def require(field: str, cells: Array, good: Array, expected: str) -> None:
    """Refuses the first of `cells` [rows, columns] that is not `good`."""
    # On a few cells, counting is several times quicker than `all`.
    if np.count_nonzero(good) != good.size:
        row, column = np.argwhere(~good)[0]
        place = f"row {row}, column {column}" if cells.shape[1] > 1 else f"row {row}"
        raise InvalidInput(f"{field}: {place} is {cells[row, column]:.12g}; expected {expected}")


def finite_matrix(field: str, payload: Payload | None, width: int) -> Array:
    cells = matrix(field, payload, width)
    require(field, cells, np.isfinite(cells), "a finite number")
    return cells


def is_code(cells: Array, count: int | Array) -> Array:
    """Which cells are whole numbers from 0 to `count` - 1."""
    return (cells >= 0) & (cells < count) & (cells == np.floor(cells))  # type: ignore[no-any-return]


def require_rows(field: str, count: int, other: str, rows: int) -> None:
    """`field` has `count` rows, which must be one for each row of `other`, or one for all."""
    if count != 1 and count != rows:
        expected = "1" if rows == 1 else f"{rows}, one for each, or 1 for all"
        raise InvalidInput(f"{field}: got {count} rows for {rows} of {other}; expected {expected}")


def _as_array(field: str, payload: Payload | None, width: int) -> Array:
    """The numbers in a payload that is no tensor."""
    expected = f"expected rows of {width} numbers"
    if payload is None:
        raise InvalidInput(f"{field}: missing; {expected}")
    if isinstance(payload, Texts):
        raise InvalidInput(f"{field}: got text; {expected}")
    if isinstance(payload, TokenIds):
        for row, numbers in enumerate(payload):
            if len(numbers) != width:
                raise InvalidInput(f"{field}: row {row} has {len(numbers)} numbers; {expected}")
        return np.array(payload)
    assert isinstance(payload, Columns)
    if not payload.ordered:
        raise InvalidInput(f"{field}: got named columns, but the model has none; {expected}")
    for name, cells in payload.cells:
        if isinstance(cells, Texts):
            raise InvalidInput(f"{field}: column {name!r} holds text; {expected}")
    return stack_columns(field, [(name, np.asarray(cells)) for name, cells in payload.cells])


def stack_columns(field: str, columns: list[tuple[str, Array]]) -> Array:
    """Named columns, each [rows], as [rows, columns]."""
    if not columns:
        refuse_empty(field)
    first, rows = columns[0][0], len(columns[0][1])
    for name, cells in columns:
        if cells.shape != (rows,):
            raise InvalidInput(
                f"{field}: column {name!r} has shape {list(cells.shape)}; "
                f"expected [{rows}], the length of {first!r}"
            )
    return np.stack([cells for _, cells in columns], axis=1)

"""Parsed JSON as rows: lists of numbers of any depth, strings, or objects by column name.

Types are checked before NumPy sees a cell, since it would read the text "1.5" as a number.
"""

from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from probserve.tensors import MAX_AXES
from probserve_server.engine.limits import Limits
from probserve_server.errors import InvalidField
from probserve_server.models.calls import Array, Columns, Flags, Payload, Texts, TokenIds
from probserve_server.transport.codecs.json.nesting import unnest
from probserve_server.transport.codecs.json.parsing import VALUE_BYTES, shown

_NUMERIC = frozenset({float, int, bool, NoneType})
_SCALAR = _NUMERIC | {str}
_EXACT_INTEGERS = 2**53


def read_rows(field: str, rows: Any, limits: Limits) -> Payload:
    """One row may come without a list around it. An object's members may be whole columns."""
    if type(rows) is dict:
        columns = {name: c if type(c) is list else [c] for name, c in rows.items()}
        return _read_columns(columns)
    if type(rows) is not list:
        rows = [rows]
    forms = set(map(type, rows))
    if forms <= _NUMERIC:
        return _numbers(rows, forms)
    if forms == {list}:  # They may be the first axis of one row, which only the model can tell.
        return _read_lists(field, rows, limits)
    limits.check_rows(len(rows))
    if forms == {str}:
        return Texts(rows)
    if forms == {dict}:
        return _read_objects(rows, limits)
    raise _unlike_rows(field, rows)


def data_bytes(payload: Payload) -> int:
    """About what it would take as tensors and texts in a message."""
    if isinstance(payload, np.ndarray):
        return payload.nbytes
    if isinstance(payload, Columns):
        return sum(len(name) + data_bytes(cells) for name, cells in payload.cells)
    return sum(map(len, payload)) + len(payload)


def _numbers(cells: list[Any], forms: set[type]) -> Array:
    return np.array(cells, bool if forms == {bool} else np.float64)


def _tensor(shape: list[int], cells: list[Any], forms: set[type]) -> Array:
    """What could be an image takes a byte a cell."""
    if len(shape) > 2 and forms == {int}:
        with suppress(ValueError):
            return np.frombuffer(bytes(cells), np.uint8).reshape(shape)
    return _numbers(cells, forms).reshape(shape)


def _read_lists(field: str, rows: list[list[Any]], limits: Limits) -> Array | TokenIds:
    shape, cells, forms = unnest(rows)
    if forms <= _NUMERIC:
        return _tensor(shape, cells, forms)
    if len(shape) == 1:
        return _read_ragged(field, rows, limits)
    if len(shape) == 2 and list not in forms:
        raise _not_a_number(field, rows)
    raise _not_a_tensor(field, shape, cells)


def _read_ragged(field: str, rows: list[list[Any]], limits: Limits) -> TokenIds:
    limits.check_rows(len(rows))
    cells = list(chain.from_iterable(rows))
    forms = set(map(type, cells))
    if forms == {list}:
        raise _not_a_tensor(field, [len(rows)], rows)
    if not forms <= _NUMERIC:
        raise _not_a_number(field, rows)
    if forms == {int}:
        limits.check_rows(len(cells), "tokens")
        return TokenIds(rows)
    odd = next(index for index, row in enumerate(rows) if len(row) != len(rows[0]))
    problem = f"row {odd} has {len(rows[odd])} numbers but row 0 has {len(rows[0])}"
    raise InvalidField(field, f"{problem}; only rows of token ids may differ in length", odd)


def _read_objects(rows: list[dict[str, Any]], limits: Limits) -> Columns:
    """A row that lacks a name which others have is missing that cell."""
    names = dict.fromkeys(chain.from_iterable(rows))
    limits.check_decoding(VALUE_BYTES * len(names) * len(rows))
    return _read_columns({name: [row.get(name) for row in rows] for name in names})


def _read_columns(columns: dict[str, list[Any]]) -> Columns:
    cells = [(name, _read_column(column)) for name, column in columns.items()]
    return Columns(cells, ordered=False)


def _read_column(cells: list[Any]) -> Array | Texts:
    forms = set(map(type, cells))
    if forms == {list} and (nested := unnest(cells))[2] <= _NUMERIC:
        return _tensor(*nested)
    if not forms <= _SCALAR:  # These stand-ins are refused later, and only if the model reads them.
        return _labels(
            [f"<{shown(cell)}>" if type(cell) in (list, dict) else cell for cell in cells]
        )
    if forms == {bool, NoneType}:
        return _numbers(cells, forms).view(Flags)
    if str in forms or (bool in forms and len(forms) > 1):
        return _labels(cells)
    array = _numbers(cells, forms)
    if forms <= {int, NoneType} and (np.abs(array) >= _EXACT_INTEGERS).any():
        # As a real number, such a label could be rounded to another.
        return np.array(cells) if np.abs(array).max() < 2**63 else _labels(cells)
    return array


def _labels(cells: list[Any]) -> Texts:
    return Texts(
        "" if cell is None else cell if type(cell) is str else shown(cell) for cell in cells
    )


def _not_a_number(field: str, rows: list[list[Any]]) -> InvalidField:
    row, column, cell = next(
        (row, column, cell)
        for row, cells in enumerate(rows)
        for column, cell in enumerate(cells)
        if type(cell) not in _NUMERIC
    )
    problem = f"row {row}, column {column} is {shown(cell)}; expected a number or null"
    hint = ". To send labels, make each row an object by column name" * (type(cell) is str)
    return InvalidField(field, problem + hint, row)


def _not_a_tensor(field: str, shape: list[int], cells: list[Any]) -> InvalidField:
    """`cells` lie beneath the regular axes `shape`, and are not all numbers."""
    if type(cells[0]) is list and len(shape) < MAX_AXES:
        size = len(cells[0])
        odd = next(i for i, c in enumerate(cells) if type(c) is not list or len(c) != size)
        expected = f"expected a list of {size}, as the first at that depth is"
    else:
        odd = next(index for index, cell in enumerate(cells) if type(cell) not in _NUMERIC)
        expected = "expected a number or null"
    got = f"a list of {len(cells[odd])}" if type(cells[odd]) is list else shown(cells[odd])
    place = [int(index) for index in np.unravel_index(odd, shape)]
    return InvalidField(field, f"the item at {place} is {got}; {expected}", place[0])


def _unlike_rows(field: str, rows: list[Any]) -> InvalidField:
    forms = [float if type(row) in _NUMERIC else type(row) for row in rows]
    odd = next(index for index, form in enumerate(forms) if form is not forms[0])
    problem = f"item {odd} is {shown(rows[odd])} but item 0 is {shown(rows[0])}"
    expected = "expected all numbers, all lists, all strings, or all objects by column name"
    return InvalidField(field, f"{problem}; {expected}", odd)

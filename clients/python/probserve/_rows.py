"""Whatever a caller holds (arrays, lists, text, mappings, data frames) in a plain form."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from probserve import _cells
from probserve._cells import is_missing
from probserve._errors import Error, invalid
from probserve.tensors import MAX_AXES


@dataclass(frozen=True, eq=False)
class TableRows:
    """Rows of a feature table on the server, to pass in place of `values` or `given`.

    `table` is `name`, `name:3` or `name:label`. Without `array`, every column is taken by name.
    Give either `indices` (row numbers from 0) or `keys` (values of the table's key column).
    """

    table: str
    array: str = ""
    indices: ArrayLike | None = None
    keys: ArrayLike | None = None


class Texts(list[str]):
    """One string per row."""


class TokenIds(list[list[int]]):
    """One sequence of ids per row."""


class Flags(np.ndarray[Any, Any]):
    """A column of true, false and missing cells, as 1, 0 and NaN."""


@dataclass(frozen=True, eq=False)
class Columns:
    """A table by column. If `ordered`, a model without column names may take it by position."""

    cells: list[tuple[str, NDArray[Any] | Texts]]
    ordered: bool


Rows: TypeAlias = ArrayLike | Iterable[Any] | Mapping[str, Any] | TableRows

Plain: TypeAlias = NDArray[Any] | Texts | TokenIds | Columns | TableRows
"""Its arrays are numeric, and may be the caller's own. A table's indices and keys are lists."""

_NUMERIC = "fiub"


def read(field: str, rows: Any) -> Plain:
    """`field` names the argument in error messages."""
    if type(rows) is np.ndarray and rows.dtype.kind in _NUMERIC:
        return rows
    if isinstance(rows, Texts | TokenIds | Columns):
        return rows
    if isinstance(rows, str):
        return Texts([rows])
    if isinstance(rows, TableRows):
        return _read_table_rows(field, rows)
    if isinstance(rows, Mapping):
        return _read_columns(field, rows.items(), ordered=False)
    if (names := _column_names(rows)) is not None:
        return _read_columns(field, _frame_columns(rows, names), ordered=True)
    if (names := _cell_names(rows)) and not all(isinstance(cell, str) for cell in rows):
        return _read_columns(field, zip(names, rows, strict=True), ordered=True)
    if isinstance(rows, bytes | bytearray | memoryview | set | frozenset):
        raise invalid(
            f"{field}: got {type(rows).__name__}; expected text or numbers, in order", field
        )
    if isinstance(rows, Iterable) and getattr(rows, "ndim", None) != 0 and not _is_array(rows):
        return _read_sequence(field, list(rows))
    return numbers(field, rows)


def numbers(field: str, cells: Any, part: str = "", row: int | None = None) -> NDArray[Any]:
    """`cells` as a numeric array, with None as NaN. They may be a `part` of the field."""
    try:
        array = np.asarray(_unmasked(cells))
        if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
            flat = [np.nan if is_missing(cell) else float(cell) for cell in array.flat]
            array = np.reshape(flat, array.shape)
    except (TypeError, ValueError, OverflowError) as cause:
        message = f"{field}{part}: expected numbers in rows of one length ({cause})"
        raise invalid(message, field, row) from None
    if array.dtype.kind not in _NUMERIC:
        raise invalid(
            f"{field}{part}: expected real numbers, or one string per row; "
            "to mix numbers with labels, pass a mapping of columns",
            field,
            row,
        )
    return array


def _unmasked(cells: Any) -> Any:
    """With None in place of masked cells, whose mask NumPy's conversions would drop."""
    if isinstance(cells, np.ma.MaskedArray):
        return cells.tolist()
    if isinstance(cells, list | tuple) and any(isinstance(c, np.ma.MaskedArray) for c in cells):
        return [_unmasked(cell) for cell in cells]
    return cells


def _column_names(rows: Any) -> Any:
    """Those of an Arrow table, a data frame or a structured array; None for anything else."""
    if isinstance(rows, np.ndarray | np.void):
        return rows.dtype.names
    # pandas would take a column's name for an attribute, so the type is asked.
    attribute = "column_names" if hasattr(type(rows), "column_names") else "columns"
    return getattr(rows, attribute) if hasattr(type(rows), attribute) else None


def _frame_columns(frame: Any, names: Any) -> Iterable[tuple[Any, Any]]:
    """By place where the library can, since two columns may have one name."""
    if hasattr(type(frame), "num_columns") and hasattr(type(frame), "column"):
        return ((name, frame.column(place)) for place, name in enumerate(names))
    if hasattr(type(frame), "iloc"):
        return frame.items()  # type: ignore[no-any-return]
    return ((name, frame[name]) for name in names)


def _cell_names(row: Any) -> tuple[str, ...]:
    """Those of a named tuple, or of a pandas Series such as `frame.iloc[0]`; else none."""
    if isinstance(row, tuple):
        names = getattr(row, "_fields", ())
        # `itertuples` writes `_1` in place of a name that is no identifier.
        return () if any(name.startswith("_") for name in names) else names
    if hasattr(row, "items") and hasattr(row, "index"):
        return tuple(row.index) if all(isinstance(name, str) for name in row.index) else ()
    return ()


def _is_array(rows: Any) -> bool:
    """Such as a memory map or a Series of numbers, which need not be read row by row."""
    dtype = getattr(rows, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC and hasattr(rows, "__array__")


def _read_sequence(field: str, rows: list[Any]) -> Plain:
    if rows and all(isinstance(row, str) for row in rows):
        return Texts(rows)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return _read_mappings(field, rows)
    if rows and _cell_names(rows[0]):
        return _read_named_rows(field, rows)
    if not _is_ragged(rows):
        return numbers(field, rows)
    found = TokenIds()
    for index, row in enumerate(rows):
        ids = numbers(field, row, f" row {index}", index)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise _ragged_error(field, rows)
        found.append(ids.tolist())
    return found


def _read_mappings(field: str, rows: list[Any]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = ((name, [row.get(name) for row in rows]) for name in names)
    return _read_columns(field, columns, ordered=False)


def _read_named_rows(field: str, rows: list[Any]) -> Plain:
    """They have an order only if all have the same names in the same places."""
    names = [_cell_names(row) for row in rows]
    if not all(names):
        return numbers(field, rows)
    if len(set(names)) == 1:
        columns = zip(names[0], map(list, zip(*rows, strict=True)), strict=True)
        return _read_columns(field, columns, ordered=True)
    pairs = zip(names, rows, strict=True)
    return _read_mappings(field, [dict(zip(*pair, strict=True)) for pair in pairs])


def _is_ragged(rows: list[Any]) -> bool:
    nested = all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in rows)
    return nested and len({len(row) for row in rows}) > 1


def _ragged_error(field: str, rows: list[Any]) -> Error:
    odd = next(index for index, row in enumerate(rows) if len(row) != len(rows[0]))
    return invalid(
        f"{field}: row {odd} has {len(rows[odd])} numbers but row 0 has {len(rows[0])}; "
        "only rows of token ids may differ in length",
        field,
        odd,
    )


def _read_columns(field: str, columns: Iterable[tuple[Any, Any]], ordered: bool) -> Columns:
    read = _read_or_stand_in if field == "values" else _read_column
    cells = [
        (str(name).encode(errors="backslashreplace").decode(), read(field, name, column))
        for name, column in columns
    ]
    return Columns(cells, ordered)


def _read_or_stand_in(field: str, name: Any, cells: Any) -> NDArray[Any] | Texts:
    """Only the server knows whether the model reads this column, so nothing in it may fail here."""
    try:
        found = _read_column(field, name, cells)
        if isinstance(found, Texts) or found.ndim <= MAX_AXES:
            return found
    except MemoryError:
        raise
    except Exception:  # A cell may be any object, and raise anything when it is looked at.
        pass
    is_column = isinstance(cells, Sized) and getattr(cells, "ndim", None) != 0
    return Texts([_cells.UNREADABLE] * (len(cells) if is_column else 1))


def _read_column(field: str, name: Any, cells: Any) -> NDArray[Any] | Texts:
    cells = _unmasked(cells)
    if isinstance(cells, list | tuple) and _are_like_arrays(cells):
        return np.array(cells)
    array = _cells.as_array(cells)
    if _cells.holds_text(array):
        return Texts(_cells.as_texts(array))
    try:
        found = numbers(field, array, f" column {name!r}")
    except Error:
        has_numbers = any(isinstance(cell, int | float) and cell == cell for cell in array)
        if field != "values" and (array.ndim > 1 or has_numbers):
            raise
        return Texts(_cells.as_texts(array))
    return found.view(Flags) if _holds_flags(array) else found


def _are_like_arrays(cells: Sequence[Any]) -> bool:
    """Such as each step's image, whose pixels must keep their type."""
    if not all(_is_array(cell) and getattr(cell, "ndim", 0) for cell in cells):
        return False
    return len({cell.shape for cell in cells}) == 1


def _holds_flags(array: NDArray[Any]) -> bool:
    """Whether its cells are objects, and true or false wherever they are present."""
    if array.dtype.kind != "O":
        return False
    return all(isinstance(cell, bool | np.bool_) or is_missing(cell) for cell in array.flat)


def _read_table_rows(field: str, rows: TableRows) -> TableRows:
    indices = np.atleast_1d(np.asarray([] if rows.indices is None else rows.indices))
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise invalid(f"{field}: got indices of {indices.dtype}; expected whole numbers", field)
    is_dates = getattr(getattr(rows.keys, "dtype", None), "kind", "") == "M"
    keys = np.asarray([] if rows.keys is None else rows.keys, None if is_dates else object)
    return TableRows(rows.table, rows.array, indices.tolist(), [*map(str, np.atleast_1d(keys))])

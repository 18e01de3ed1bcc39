"""A column's cells as text, when they are not plain numbers: labels, times and anything else."""

import datetime
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNREADABLE = "<object>"
"""This and the other stand-ins are refused by the server, but only if the model reads them."""

_TIMES = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_STAND_INS: dict[Any, str] = {
    _DURATIONS: "<duration>",
    (list, tuple, set, np.ndarray): "<list>",
    Mapping: "<mapping>",
}


def is_missing(cell: Any) -> bool:
    # pandas' NA is known by name, so that pandas need not be imported.
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def as_array(cells: Any) -> NDArray[Any]:
    """A column of any library. Zoned times, whose zone NumPy would drop, become text or objects."""
    if type(cells) is np.ndarray:
        return np.atleast_1d(cells)
    dtype = getattr(cells, "dtype", None)
    if getattr(dtype, "tz", None) is not None:
        return _with_offsets(getattr(cells, "dt", cells))
    if getattr(dtype, "time_zone", None) is not None:  # Polars.
        return np.array(cells.to_list(), object)
    if hasattr(cells, "to_pylist") and not _is_plain_arrow(cells.type):
        return np.array(cells.to_pylist(), object)
    keeps_type = dtype is not None or hasattr(cells, "to_pylist")
    return np.atleast_1d(np.asarray(cells, None if keeps_type else object))


def holds_text(array: NDArray[Any]) -> bool:
    """Whether any cell is a string, a time or a duration."""
    if array.dtype.kind != "O":
        return array.dtype.kind in "UTMm"
    return any(issubclass(form, (str, *_TIMES, *_DURATIONS)) for form in {*map(type, array.flat)})


def as_texts(array: NDArray[Any]) -> list[str]:
    """One for each row. A time is ISO 8601, and a gap is empty."""
    if array.dtype.kind == "M" and array.ndim == 1:
        return _iso(array).tolist()  # type: ignore[no-any-return]
    texts = [cell if type(cell) is str else _as_text(cell) for cell in array]
    return texts if _is_unicode("".join(texts)) else [*map(_sendable, texts)]


def _is_plain_arrow(kind: Any) -> bool:
    """Whether NumPy gets all that it holds: it has no zone, and is no dictionary."""
    return getattr(kind, "tz", None) is None and not hasattr(kind, "index_type")


def _iso(times: NDArray[Any]) -> NDArray[Any]:
    if np.datetime_data(times.dtype)[0] in ("Y", "M", "W"):
        times = times.astype("datetime64[D]")
    return np.where(np.isnat(times), "", np.datetime_as_string(times))


def _with_offsets(times: Any) -> NDArray[Any]:
    """pandas' zoned times as ISO 8601 text, without an object for each."""
    clock, utc = np.asarray(times.tz_localize(None)), np.asarray(times.tz_convert(None))
    seconds = np.nan_to_num((clock - utc) / np.timedelta64(1, "s")).astype(np.int64)
    found, places = np.unique(seconds, return_inverse=True)
    offsets = np.array([*map(_offset, found.tolist())], str)[places]
    return np.where(np.isnat(clock), "", np.char.add(_iso(clock), offsets))


def _offset(seconds: int) -> str:
    zone = datetime.timezone(datetime.timedelta(seconds=seconds))
    return datetime.time(tzinfo=zone).isoformat().removeprefix("00:00:00")


def _as_text(cell: Any) -> str:
    for forms, stand_in in _STAND_INS.items():
        if isinstance(cell, forms):
            return stand_in
    if is_missing(cell):
        return ""
    if isinstance(cell, _TIMES):
        return str(_iso(np.array(cell))) if isinstance(cell, np.datetime64) else cell.isoformat()
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    return str(cell) if isinstance(cell, str | numbers.Number | np.bool_) else UNREADABLE


def _is_unicode(text: str) -> bool:
    """A lone surrogate is not, and cannot be sent."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeError:
        return False


def _sendable(text: str) -> str:
    return text if _is_unicode(text) else "<bytes>"

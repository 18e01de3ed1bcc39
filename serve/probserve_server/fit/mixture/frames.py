"""Data that is already in memory, as a sheet."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa

from probserve_server.errors import InvalidInput
from probserve_server.readers import cells as arrow
from probserve_server.readers.sheet import Sheet
from probserve_server.readers.typed import frame_sheet

_log = logging.getLogger(__name__)


def is_array(data: Any) -> bool:
    """Whether it is bare rows of numbers."""
    return isinstance(data, np.ndarray | list | tuple)


def sheet_of(data: Any) -> Sheet:
    """From a data frame, a mapping of columns or an array [rows, columns]."""
    try:
        if isinstance(data, pa.Table):
            return frame_sheet(data, "the data")
        if hasattr(data, "items") and getattr(data, "ndim", 2) == 2:
            names, columns = map(list, zip(*((str(n), c) for n, c in data.items()), strict=True))
        elif hasattr(data, "columns"):
            names, columns = list(data.columns), [data[name] for name in data.columns]
        else:
            array = np.ma.filled(np.ma.asarray(data, np.float64), np.nan)
            if array.ndim not in (1, 2):
                raise ValueError(f"it has the shape {list(array.shape)}")
            columns = list(array.T if array.ndim == 2 else array[None])
            names = [""] * len(columns)
        table = pa.table(list(map(_as_arrow, names, columns)), names)
        return frame_sheet(table, "the data")
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InvalidInput(
            f"data: expected a path, a data frame, named columns or rows of numbers ({error})"
        ) from None


def _as_arrow(name: str, cells: Any) -> arrow.Cells:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
        _log.warning("column %s mixes types, so it is read as text", name)
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())

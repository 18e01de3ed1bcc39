"""Results as a pandas DataFrame. Nothing else in the client needs pandas."""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from probserve._legend import Legend

_ROWS = ("values", "imputed")
_BY_COLUMN = (*_ROWS, "expected", "column_tail_prob", "unknown")


def frame(results: dict[str, dict[str, Any]], legend: Legend | None) -> Any:
    """`results` has each result's plain columns, except that a mixture's are still whole."""
    try:
        pd = importlib.import_module("pandas")
    except ImportError as error:
        message = "to_frame() needs pandas: `pip install pandas`, or use to_dict()"
        raise ImportError(message) from error
    table: dict[str, Any] = {}
    # The model's own columns come first, so that they keep their names and can be sent again.
    for result in sorted(results, key=lambda name: name not in _ROWS):
        columns = results[result]
        if legend is not None and result in _BY_COLUMN:
            columns = dict(_by_column(pd, legend, result, np.asarray(columns[result])))
        for name, cells in columns.items():
            while name in table:
                name += "_"
            table[name] = cells
    return pd.DataFrame(table)


def is_by_column(result: str) -> bool:
    """For a mixture: whether it has an entry for each of the model's columns."""
    return result in _BY_COLUMN


def _by_column(pd: Any, legend: Legend, result: str, rows: Any) -> Iterator[tuple[str, Any]]:
    for place, (column, cells) in enumerate(zip(legend.columns or (), rows.T, strict=True)):
        if result == "unknown" and not column.categories:
            continue
        if result in (*_ROWS, "expected"):
            cells = legend.decoded(place, cells)
            cells = pd.DatetimeIndex(cells, tz="UTC") if column.zoned else cells
        is_own = result in _ROWS and column.name
        yield column.name if is_own else f"{result}_{column.name or place}", cells

"""A result as text: a line for each field, and only the ends of what is long."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_INDENT = "    "
_WIDTH = 100
_MOST_ITEMS = 10
_EDGE_ITEMS = 3


def show(title: str, fields: Iterable[tuple[str, Any]]) -> str:
    lines = (
        f"{_INDENT}{name}={_value(value, len(_INDENT + name) + 1)},\n" for name, value in fields
    )
    return f"{title}(\n{''.join(lines)})"


def _value(value: Any, column: int) -> str:
    """For printing from `column` on."""
    if isinstance(value, np.ndarray):
        return np.array2string(
            value,
            _WIDTH,
            precision=4,
            separator=", ",
            prefix=" " * column,
            threshold=value.size if max(value.shape) <= _MOST_ITEMS else 0,
            edgeitems=_EDGE_ITEMS,
        )
    if not isinstance(value, list):
        return repr(value)
    short = len(value) <= _MOST_ITEMS
    ends = value if short else value[:_EDGE_ITEMS] + value[-_EDGE_ITEMS:]
    rows = [_value(row, column + 1) for row in ends]
    if not short:
        rows.insert(_EDGE_ITEMS, "...")
    return "[" + f",\n{' ' * (column + 1)}".join(rows) + "]"

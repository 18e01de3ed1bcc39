"""A result as text: a line for each field, and only the ends of what is long."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

HIGH_UNKNOWN_SHARE = 0.1
"""All unknown words are one likely token. Beyond this share, a perplexity misleads."""

_INDENT = "    "
_WIDTH = 100
_MOST_ITEMS = 10
_EDGE_ITEMS = 3


def show(title: str, fields: Iterable[tuple[str, Any]]) -> str:
    return f"{title}(\n{''.join(_field(name, value) for name, value in fields)})"


def _field(name: str, value: Any) -> str:
    shown = _value(value, len(_INDENT + name) + 1, inline_rows=name in ("tokens", "top_tokens"))
    text = f"{_INDENT}{name}={shown},\n"
    if name == "unknown_share" and (rows := np.count_nonzero(value > HIGH_UNKNOWN_SHARE)):
        text += (
            f"{_INDENT}# Warning: over {HIGH_UNKNOWN_SHARE:.0%} of the words are unknown in "
            f"{rows:,} of {len(value):,} rows, which flatters their perplexity.\n"
        )
    return text


def _value(value: Any, column: int, inline_rows: bool = False) -> str:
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
    rows = _ends(value, _inline if inline_rows else lambda row: _value(row, column + 1))
    return "[" + f",\n{' ' * (column + 1)}".join(rows) + "]"


def _inline(value: Any) -> str:
    return f"[{', '.join(_ends(value, _inline))}]" if isinstance(value, list) else repr(value)


def _ends(items: list[Any], shown: Callable[[Any], str]) -> list[str]:
    if len(items) <= _MOST_ITEMS:
        return [*map(shown, items)]
    return [*map(shown, items[:_EDGE_ITEMS]), "...", *map(shown, items[-_EDGE_ITEMS:])]

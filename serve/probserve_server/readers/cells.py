"""Whole columns of cells, as Arrow arrays: which are missing, and the numbers in them."""

import logging
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.models.calls import Array
from probserve_server.readers import spellings

_log = logging.getLogger(__name__)

Cells: TypeAlias = Any
"""An Arrow array. From a text file its type is always text."""


class BadCell(Exception):
    """Cell number `row` of a column cannot be read. The message says why."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def require(good: Array, reason: str) -> None:
    if not good.all():
        raise BadCell(int(good.argmin()), reason)


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_numeric(cells: Cells) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(is_kind(cells.type) for is_kind in kinds)


def flags(found: Cells) -> Array:
    return np.asarray(found.fill_null(False))


def matching(cells: Cells, pattern: str) -> Array:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def as_text(cells: Cells) -> Cells:
    try:
        return cells if is_text(cells) else cells.cast(pa.string())
    except pa.ArrowException:
        raise BadCell(0, f"its type, {cells.type}, is neither a number nor text") from None


def without_missing(cells: Cells) -> Cells:
    """Text, with null for every spelling of a missing cell."""
    missing = pc.is_in(pc.utf8_lower(cells), pa.array(spellings.MISSING))
    return pc.if_else(missing, None, cells)


class Numbers:
    """Reads numbers with the one decimal mark that a file uses."""

    def __init__(self, sample: Iterable[Cells]) -> None:
        counts, doubtful = dict.fromkeys(".,", 0), None
        for cells in filter(is_text, sample):
            unclear = matching(cells, spellings.MAYBE_THOUSANDS)
            telling = matching(cells, spellings.NUMBER) & ~unclear
            for mark in counts:
                counts[mark] += int((telling & flags(pc.match_substring(cells, mark))).sum())
            if unclear.any() and matching(cells, "[0-9]{2,3}").any():
                doubtful = str(cells[int(unclear.argmax())])
        self._mark, self._other = sorted(counts, key=lambda mark: -counts[mark])
        if doubtful and "." in doubtful and not any(counts.values()):
            _log.warning(
                "the point in %s is read as decimal, though it may mark thousands", doubtful
            )

    def read(self, cells: Cells) -> Array:
        """float64, with NaN for a missing cell. Raises BadCell."""
        if not (is_numeric(cells) or pa.types.is_boolean(cells.type)):
            cells = self._with_points(without_missing(as_text(cells)))
        numbers = np.asarray(cells.cast(pa.float64(), safe=False))
        require(~np.isinf(numbers), "it is too large")
        return numbers

    def _with_points(self, cells: Cells) -> Cells:
        plain = matching(cells, spellings.NUMBER) | flags(cells.is_null())
        require(plain, "expected a finite number, with no unit or thousands mark")
        require(
            ~flags(pc.match_substring(cells, self._other)),
            f"its {self._other!r} could mark decimals or thousands; "
            f"write numbers with {self._mark!r} for decimals, and no other mark",
        )
        return pc.replace_substring(pc.replace_substring(cells, "\N{MINUS SIGN}", "-"), ",", ".")

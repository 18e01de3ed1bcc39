"""Whole columns of cells, as Arrow arrays: which are missing, and the numbers in them."""

import logging
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.models.calls import Array
from probserve_server.readers import spellings

_log = logging.getLogger(__name__)
SAMPLE_ROWS = 1024

Cells: TypeAlias = Any
"""An Arrow array. From a text file or a workbook it is trimmed text, and an empty cell is null."""


class BadCell(Exception):
    """Cell number `row` of a column cannot be read. The message says why."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def require(good: Array, reason: str) -> None:
    if not good.all():
        raise BadCell(int(good.argmin()), reason)


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def is_numeric(cells: Cells) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(is_kind(cells.type) for is_kind in kinds)


def joined(parts: Iterable[Cells]) -> Cells:
    """One chunked array."""
    pieces = (piece for part in parts for piece in getattr(part, "chunks", [part]))
    return pa.chunked_array(pieces)


def matching(cells: Cells, pattern: str, null: bool = False) -> Array:
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(null))


def as_text(cells: Cells) -> Cells:
    try:
        return cells if is_text(cells) else cells.cast(pa.string())
    except pa.ArrowException:
        raise BadCell(0, f"its type, {cells.type}, is neither a number nor text") from None


def without(cells: Cells, missing: Collection[Any]) -> Cells:
    """With null in place of each of `missing`."""
    known = cells if is_text(cells) else cells.cast(pa.float64(), safe=False)
    found = pc.is_in(known, pa.array(list(missing), known.type))
    return pc.if_else(found, None, cells) if pc.any(found).as_py() else cells


def parsed(cells: Cells, kind: pa.DataType, missing: Collection[str]) -> Cells | None:
    """The text as numbers, if Arrow can read all of it. This is the quick and usual way."""
    for gaps in ((), missing):
        try:
            known = without(cells, gaps) if gaps else cells
            known[:SAMPLE_ROWS].cast(kind)  # Arrow goes on to the end after a failure, and slowly.
            return known.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


class Numbers:
    """Reads numbers with the one decimal mark that a file uses. Any thread may use it."""

    def __init__(self, columns: Iterable[Cells] = (), missing: Collection[str] = ()) -> None:
        self._missing = missing
        counts, doubtful = dict.fromkeys(".,", 0), None
        for cells in (column[:SAMPLE_ROWS] for column in columns if is_text(column)):
            unclear = matching(cells, spellings.MAYBE_THOUSANDS)
            telling = matching(cells, spellings.NUMBER) & ~unclear
            for mark in counts:
                counts[mark] += int((telling & matching(cells, f".*[{mark}].*")).sum())
            if unclear.any() and matching(cells, "[0-9]{2,3}").any():
                doubtful = str(cells[int(unclear.argmax())])
        self.mark, self._other = sorted(counts, key=lambda mark: -counts[mark])
        if doubtful and "." in doubtful and not any(counts.values()):
            _log.warning(
                "the point in %s is read as decimal, though it may mark thousands", doubtful
            )

    def read(self, cells: Cells) -> Array:
        """float64, with NaN for a missing cell. Raises BadCell."""
        if not (is_numeric(cells) or pa.types.is_boolean(cells.type)):
            text = as_text(cells)
            cells = parsed(text, pa.float64(), self._missing) if self.mark == "." else None
            cells = self._with_points(without(text, self._missing)) if cells is None else cells
        numbers = np.asarray(cells.cast(pa.float64(), safe=False))
        require(~np.isinf(numbers), "expected a finite number")
        return numbers

    def _with_points(self, cells: Cells) -> Cells:
        plain = matching(cells, f"{spellings.NUMBER}|(?i:nan)", null=True)
        require(plain, "expected a finite number, with no unit or thousands mark")
        require(
            ~matching(cells, f".*[{self._other}].*"),
            f"its {self._other!r} could mark decimals or thousands; "
            f"write numbers with {self.mark!r} for decimals, and no other mark",
        )
        return pc.replace_substring(pc.replace_substring(cells, "\N{MINUS SIGN}", "-"), ",", ".")

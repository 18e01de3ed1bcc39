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


def without(cells: Cells, missing: Collection[str]) -> Cells:
    """Text, with null in place of each of `missing`."""
    found = pc.is_in(cells, pa.array(list(missing), cells.type))
    return pc.if_else(found, None, cells) if pc.any(found).as_py() else cells


def without_values(cells: Cells, missing: list[float]) -> Cells:
    """With null in place of these numbers, however they are written."""
    if is_text(cells):
        values = _with_points(pc.if_else(matching(cells, spellings.NUMBER), cells, None))
    elif not is_numeric(values := cells):
        return cells
    return pc.if_else(pc.is_in(values.cast("float64", False), pa.array(missing)), None, cells)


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
    """Reads numbers with the one decimal mark that a file uses. Any thread may call `read`."""

    def __init__(self, missing: Collection[str] = ()) -> None:
        self._missing = missing
        self.mark, self._is_settled = ".", False

    def see(self, columns: Iterable[Cells]) -> None:
        """Settles the mark, if these are the file's first cells that have one."""
        if self._is_settled:
            return
        counts, doubtful = dict.fromkeys(".,", 0), None
        for cells in columns:
            if pa.types.is_floating(cells.type):
                counts["."] += bool((np.nan_to_num(np.asarray(cells)) % 1).any())
            for mark in counts if is_text(cells) else ():
                marked = cells.filter(pc.match_substring(cells, mark))[:SAMPLE_ROWS]
                unclear = matching(marked, spellings.MAYBE_THOUSANDS)
                counts[mark] += int((matching(marked, spellings.NUMBER) & ~unclear).sum())
                self._is_settled |= mark == "." and bool(unclear.any())
                if mark == "." and unclear.any() and matching(cells, "[0-9]{2,3}").any():
                    doubtful = str(marked[int(unclear.argmax())])
        self.mark = max(counts, key=counts.__getitem__)
        self._is_settled |= any(counts.values())
        if doubtful and not any(counts.values()):
            message = "the point in %s is read as decimal, though it may mark thousands"
            _log.warning(message, doubtful)

    def read(self, cells: Cells) -> Array:
        """float64, with NaN for a missing cell. Raises BadCell."""
        if not (is_numeric(cells) or pa.types.is_boolean(cells.type)):
            text = as_text(cells)
            cells = parsed(text, pa.float64(), self._missing) if self.mark == "." else None
            cells = self._checked(without(text, self._missing)) if cells is None else cells
        numbers = np.asarray(cells.cast(pa.float64(), safe=False))
        require(~np.isinf(numbers), "expected a finite number")
        return numbers

    def _checked(self, cells: Cells) -> Cells:
        plain = matching(cells, f"{spellings.NUMBER}|(?i:nan)", null=True)
        require(plain, "expected a finite number, with no unit or thousands mark")
        other = ".,".replace(self.mark, "")
        require(
            ~matching(cells, f".*[{other}].*"),
            f"its {other!r} could mark decimals or thousands; "
            f"write numbers with {self.mark!r} for decimals, and no other mark",
        )
        return _with_points(cells)


def _with_points(cells: Cells) -> Cells:
    return pc.replace_substring(pc.replace_substring(cells, "\N{MINUS SIGN}", "-"), ",", ".")

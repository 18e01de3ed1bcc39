"""What a mixture's numbers stand for: its columns' names, labels, counts and times."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probserve._descriptions import ColumnShape
from probserve._rows import Columns, Flags, Texts

NEW_LABEL = "<new>"
"""Stands for a new label whose text the client never had, such as a feature table's."""

_FLAGS = {"false": False, "true": True}
_LAST_SECOND = 9e12  # Beyond it, microseconds overflow.


class Legend:
    """It is never changed, so results may share it."""

    def __init__(
        self, columns: tuple[ColumnShape, ...] | None, sent: dict[int, list[str]] | None = None
    ) -> None:
        """`columns` is None if the model could not be described.

        `sent` has, by column, the caller's text for each of its new labels, in the order of rows.
        """
        self.columns, self._sent = columns, sent or {}
        self.names = tuple(column.name for column in columns or () if column.name) or None
        self._new_codes = np.array([column.categories or np.nan for column in columns or ()])

    def with_new_labels(self, found: dict[str, Any], sent_rows: Callable[[], Any]) -> "Legend":
        """For these results. `sent_rows` gives the call's `values`, or a Sample's `given`."""
        cells = found.get("values", found.get("imputed"))
        if cells is None or cells.shape[1:] != self._new_codes.shape:
            return self
        if not np.count_nonzero(is_new := cells >= self._new_codes):
            return self
        rows, sent = sent_rows(), {}
        for place in np.flatnonzero(is_new.any(axis=0)).tolist():
            if (own := self._sent_column(rows, place)) is not None:
                draws = len(cells) // len(own)
                sent[place] = [
                    _spelled(own, row // draws) for row in np.flatnonzero(is_new[:, place]).tolist()
                ]
        return Legend(self.columns, sent)

    def decoded(self, place: int, cells: NDArray[Any]) -> NDArray[Any]:
        """A column's float64 [rows] as labels, flags, whole numbers or datetime64."""
        assert self.columns is not None
        column = self.columns[place]
        if column.labels:
            return _labelled(column, cells, self._sent.get(place, [NEW_LABEL]))
        if column.type == "time":
            micros = np.round(np.where(np.abs(cells) < _LAST_SECOND, cells, np.nan) * 1e6)
            return micros.astype("datetime64[us]")
        is_whole = column.categories or column.type == "count"
        if is_whole and ((cells == np.floor(cells)) & (np.abs(cells) < 2.0**63)).all():
            return cells.astype(np.int64)
        return cells

    def _sent_column(self, rows: Any, place: int) -> Any:
        if isinstance(rows, np.ndarray):
            return rows.reshape(-1, len(self._new_codes))[:, place]
        if not (isinstance(rows, Columns) and self.names):
            return None
        name = self.names[place]
        exact = [cells for own, cells in rows.cells if own == name]
        alike = (c for own, c in rows.cells if own not in self.names and _fold(own) == _fold(name))
        return exact[0] if exact else next(alike, None)


def _labelled(column: ColumnShape, codes: NDArray[Any], new: list[str]) -> NDArray[Any]:
    flags = [_FLAGS.get(label.casefold()) for label in column.labels]
    are_flags = None not in flags and len(set(flags)) == len(flags)
    is_known, is_new = codes < column.categories, codes >= column.categories
    if are_flags and is_known.all():
        return np.array(flags)[codes.astype(np.intp)]
    labels = np.array([*(flags if are_flags else column.labels), None], object)
    cells = labels[np.where(is_known, codes, -1).astype(np.intp)]
    cells[is_new] = [_FLAGS.get(text.casefold(), text) for text in new] if are_flags else new
    return cells


def _spelled(cells: Any, row: int) -> str:
    """As text, like the labels that the model has."""
    if isinstance(cells, Texts):
        return cells[row]
    return str(bool(cells[row]) if isinstance(cells, Flags) else cells[row]).removesuffix(".0")


def _fold(name: str) -> str:
    """The server finds a column whatever its case, padding and choice of word separator."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name.strip().casefold()))

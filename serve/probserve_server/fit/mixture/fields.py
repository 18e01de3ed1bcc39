"""A table's columns, read as numbers, times or labels, less those that are no use to a fit."""

import logging
import re
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from probserve_server.errors import FileError
from probserve_server.fit.mixture.labels import read_labels
from probserve_server.models.calls import Array
from probserve_server.readers import cells as arrow
from probserve_server.readers.columns import Column
from probserve_server.readers.sheet import Sheet
from probserve_server.readers.spellings import UNIT
from probserve_server.readers.times import is_times, read_times

_log = logging.getLogger(__name__)
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key|no|nr)|index|row|unnamed.*)|.*[a-z](Id|ID)")
_INDEX_NAMES = ("index", "level_0", "rownames", "row.names")
_LEAST_ROWS_TO_JUDGE = 10
_MOST_LABELS = 10_000
_LONG_TEXT = 40
_FEW_IDS = 50


@dataclass(frozen=True)
class Field:
    name: str
    cells: Array
    """float64 [rows]: numbers, seconds or codes, with NaN for a gap."""
    type: str = ""
    """The column's type, where the user or the file has settled it."""
    labels: tuple[str, ...] = ()
    zoned: bool = False

    @property
    def known(self) -> Array:
        return self.cells[~np.isnan(self.cells)]


class FieldReader:
    """Says what is odd about a column. One that the user `named` is kept, unless it is empty."""

    def __init__(self, sheet: Sheet, named: Container[int], is_typed: bool) -> None:
        self._sheet, self._named, self._is_typed = sheet, named, is_typed

    def read(self, column: Column, asked: str) -> Field | None:
        """As the type that was `asked` for, if any. None for a column that is left out."""
        if self._is_typed and column.place not in self._named and not _is_readable(column.cells):
            _log.warning("left out column %s, which holds %s", column.name, column.cells.type)
            return None
        try:
            field = self._read(column, asked)
        except arrow.BadCell as bad:
            where = f"{self._sheet.name}: row {bad.row + 1}, column {column.name}"
            raise FileError(f"{where}: {bad}; mend it, or leave it out with --ignore") from None
        return self._wanted(column, field)

    def _read(self, column: Column, asked: str) -> Field:
        name, cells = column.name, column.cells
        if self._is_typed and not asked:
            is_category = column.place in self._sheet.categories
            asked = "category" if is_category else "time" * is_times(cells)
        if asked == "time":
            seconds, zoned = read_times(cells)
            return Field(name, seconds, asked, zoned=zoned)
        if asked == "category" or not (asked or arrow.is_numeric(cells)):
            codes, labels = read_labels(column)
            return Field(name, codes, "category", labels)
        return Field(name, arrow.Numbers().read(cells), asked)

    def _wanted(self, column: Column, field: Field) -> Field | None:
        name, known, labels = field.name, field.known, field.labels
        if not len(known):
            _log.warning("left out column %s, which is empty", name)
            return None
        if labels and all(re.fullmatch(f"-?[0-9.,]+{UNIT}", label) for label in labels):
            _log.warning(
                "column %s has units, as in %r, so it is not read as numbers", name, labels[0]
            )
        what = self._likeness(column, field)
        if what and column.place not in self._named:
            _log.warning("left out column %s, which looks like %s; --columns keeps it", name, what)
            return None
        if what:
            _log.warning("column %s looks like %s; --ignore would leave it out", name, what)
        elif self._is_typed:
            return self._read(column, "category") if _names_things(field) else field
        elif not labels and ((known == known.min()) | (known == known.max())).all():
            _log.warning("column %s has at most two values, so it may suit --categorical", name)
        return field

    def _likeness(self, column: Column, field: Field) -> str:
        """What it looks like, if that is no feature."""
        known, is_first = field.known, not column.place
        if field.type == "time":
            return ""
        is_kept_index = is_first and field.name in _INDEX_NAMES and _is_whole(field)
        if column.place in self._sheet.row_names or is_kept_index:
            return "the rows' index"
        if self._is_typed and _is_prose(field):
            return "free text"
        if _is_unique_id(field, bool(self._sheet.headings[column.place])):
            return "an id"
        is_repeated_id = _names_things(field) and len(np.unique(known)) > _FEW_IDS
        return "an id" if self._is_typed and (is_repeated_id or _has_many_labels(field)) else ""


def _is_readable(cells: arrow.Cells) -> bool:
    is_flags = pa.types.is_boolean(cells.type)
    return is_flags or arrow.is_numeric(cells) or arrow.is_text(cells) or is_times(cells)


def _is_whole(field: Field) -> bool:
    return not (field.labels or (field.known % 1).any())


def _names_things(field: Field) -> bool:
    """Such as a `store_id`, whose numbers have no size."""
    return not field.type and bool(_ID_NAME.fullmatch(field.name)) and _is_whole(field)


def _is_unique_id(field: Field, has_heading: bool) -> bool:
    known = field.known
    if field.labels:
        return len(known) >= _LEAST_ROWS_TO_JUDGE and len(field.labels) > 0.9 * len(known)
    if not _is_whole(field) or len(np.unique(known)) < len(known):
        return False
    counts_up = len(known) >= _LEAST_ROWS_TO_JUDGE and np.ptp(known) == len(known) - 1
    is_index = not has_heading and len(known) > 2 and (np.diff(known) == 1).all()
    return bool(counts_up or is_index or _ID_NAME.fullmatch(field.name))


def _has_many_labels(field: Field) -> bool:
    """So many that most have too few rows to learn from."""
    return len(field.labels) > min(_MOST_LABELS, max(_FEW_IDS, len(field.known) / 2))


def _is_prose(field: Field) -> bool:
    lengths = [len(label) for label in field.labels if " " in label]
    is_wordy = 2 * len(lengths) > len(field.labels) >= _LEAST_ROWS_TO_JUDGE
    is_long = is_wordy and np.median(lengths) > _LONG_TEXT and 5 * len(lengths) > len(field.known)
    return bool(is_long or (is_wordy and _has_many_labels(field)))

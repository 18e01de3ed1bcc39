"""A column of dates or times, as people save them, as seconds since 1970."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.models import times
from probserve_server.models.calls import Array
from probserve_server.readers import cells as arrow
from probserve_server.readers.cells import BadCell, Cells

_NAME = (
    "(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_MONTHS = pa.array("jan feb mar apr may jun jul aug sep oct nov dec".split())  # noqa: SIM905
_EITHER_WAY = r"(?P<first>\d\d?)[-/.](?P<next>\d\d?)[-/.](?P<year>\d{4})"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    _EITHER_WAY,
    rf"(?P<day>\d\d?)[- ]{_NAME}[- ](?P<year>\d{{4}})",
    rf"{_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}})",
)
_SHORT_YEAR = r"\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.]\d\d( .*)?"
_OTHER_NUMBERS = {
    (1, 100_000): "a spreadsheet's count of days",
    (19_000_101, 21_000_101): "a date without separators",
    (1e11, np.inf): "milliseconds or a smaller unit",
}
_NEARLY_ALL = 0.95
_AS_ISO = "write dates as 2024-03-14"


def is_times(cells: Cells) -> bool:
    """Whether the column has a type of dates, or nearly all of its known text spells them."""
    if _is_stored(cells):
        return True
    if not arrow.is_text(cells) or not len(known := cells.drop_null()):
        return False
    places = np.linspace(0, len(known) - 1, min(len(known), arrow.SAMPLE_ROWS)).astype(np.int64)
    sample = _trimmed(known.take(places)).drop_null()
    found = sum(len(times.extract(sample, date).drop_null()) for date in _DATES)
    return found > 0 and found >= _NEARLY_ALL * len(sample)


def read_times(cells: Cells, zoned: bool | None = None) -> tuple[Array, bool]:
    """float64 seconds [rows] with NaN for a gap, and whether they are zoned. Raises BadCell.

    If `zoned` is None, they are zoned when any cell has a zone. Bare numbers are seconds.
    """
    return TimeReader().read(cells, zoned)


class TimeReader:
    """Reads one column, chunk after chunk, and holds it to one order of day and month."""

    def __init__(self) -> None:
        self._has_doubt = False
        self._is_day_first: bool | None = None

    def read(self, cells: Cells, zoned: bool | None = None) -> tuple[Array, bool]:
        """As `read_times` does."""
        try:
            if arrow.is_numeric(cells):
                return _as_seconds(arrow.Numbers().read(cells)), bool(zoned)
            if _is_stored(cells):
                return _stored(cells, zoned)
            return self._spelled(_trimmed(arrow.as_text(cells)), zoned)
        except times.BadTime as bad:
            raise BadCell(bad.row, str(bad)) from None

    def is_in_doubt(self, cells: Cells) -> bool:
        """Looks ahead: whether the cells so far need later ones to tell days from months."""
        if self._is_day_first is not None or not arrow.is_text(cells):
            return False
        dates = cells.filter(pc.match_substring_regex(cells, rf"^\s*{_EITHER_WAY}"))
        parts = times.extract(_trimmed(dates), _EITHER_WAY)
        try:
            self._date(parts, _EITHER_WAY)
        except times.BadTime:
            self._has_doubt = True
        return self._has_doubt and self._is_day_first is None

    def _spelled(self, cells: Cells, zoned: bool | None) -> tuple[Array, bool]:
        seconds = np.full(len(cells), np.nan)
        if (written := times.plain_iso(cells)) is None:
            seconds, cells = times.split_seconds(cells)
            seconds = _as_seconds(seconds)
            written = self._written(cells)
        zoned = written.has_zone if zoned is None else zoned
        return np.where(written.known, written.seconds(zoned), seconds), zoned

    def _written(self, cells: Cells) -> times.Written:
        rows = len(cells)
        written = times.Written(np.zeros(rows, np.int64), np.zeros(rows), np.zeros(rows, bool))
        for date in _DATES:
            parts = times.extract(cells, date)
            if parts.null_count < rows:
                found = times.assemble(parts, self._date(parts, date))
                for target, source in zip(written, found, strict=True):
                    target[found.known] = source[found.known]
                cells = pc.if_else(parts.is_valid(), None, cells)
        short = arrow.matching(cells, _SHORT_YEAR)
        times.require(~short, f"its year has two digits, so its century is unknown; {_AS_ISO}")
        times.require(np.asarray(cells.is_null()), times.EXPECTED)
        return written

    def _date(self, parts: Cells, pattern: str) -> dict[str, Array]:
        if pattern == _EITHER_WAY:
            day, month = self._day_and_month(
                times.whole(parts, "first"), times.whole(parts, "next")
            )
        elif _NAME in pattern:
            names = pc.utf8_lower(pc.utf8_slice_codeunits(pc.struct_field(parts, "name"), 0, 3))
            day = times.whole(parts, "day")
            month = np.asarray(pc.index_in(names, _MONTHS).fill_null(0)) + 1
        else:
            day, month = times.whole(parts, "day"), times.whole(parts, "month")
        return {"year": times.whole(parts, "year"), "month": month, "day": day}

    def _day_and_month(self, first: Array, second: Array) -> tuple[Array, Array]:
        """The first date that can be read only one way settles the order for the whole column."""
        is_telling = (first > 12) != (second > 12)
        if self._is_day_first is None and is_telling.any():
            self._is_day_first = bool(first[is_telling.argmax()] > 12)
        if self._is_day_first is None:
            doubt = (
                "it could have the day or the month first, and no day after the 12th tells which"
            )
            times.require((first == second) | (first > 12), f"{doubt}; {_AS_ISO}")
        day, month = (first, second) if self._is_day_first else (second, first)
        before = "day" if self._is_day_first else "month"
        clash = f"other dates in the column have the {before} first; {_AS_ISO}"
        times.require(~is_telling | (month <= 12), clash)
        return day, month


def _as_seconds(numbers: Array) -> Array:
    """Refuses a column whose numbers all lie where those of another way of writing dates do."""
    is_gap = np.isnan(numbers)
    for (least, most), other in _OTHER_NUMBERS.items():
        if ((numbers >= least) & (numbers < most) | is_gap).all():
            times.require(is_gap, f"it looks like {other}, not seconds since 1970; {_AS_ISO}")
    return numbers


def _is_stored(cells: Cells) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def _stored(cells: Cells, zoned: bool | None) -> tuple[Array, bool]:
    has_zone = getattr(cells.type, "tz", None) is not None
    zoned = has_zone if zoned is None else zoned
    if zoned and not has_zone:
        times.require(np.asarray(cells.is_null()), times.NO_ZONE)
    if has_zone and not zoned:
        try:
            cells = pc.local_timestamp(cells)
        except pa.ArrowInvalid:
            raise BadCell(0, f"its zone, {cells.type.tz}, is not known on this machine") from None
    micros = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.asarray(micros.cast(pa.float64(), safe=False)) / 1e6, zoned


def _trimmed(cells: Cells) -> Cells:
    """A typed file's text may be padded or empty, as that of a text file never is."""
    return arrow.without(pc.utf8_trim_whitespace(cells), [""])

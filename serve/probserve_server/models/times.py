"""Times as seconds since 1970, from ISO 8601 text and back.

A zoned column holds UTC instants. Any other holds what the clock showed, counted as if it were UTC.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.models.calls import Array

CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,6})\d*)?)?)?(?:[ \x{202f}]?(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<zone>Z|UTC|GMT|(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d)"
    r"(?::(?P<zone_second>\d\d))?)?)?)?"
)
"""What may follow a date."""
EXPECTED = "expected a time such as 2024-03-14 or 2024-03-14T16:11:05, or seconds since 1970"
NO_ZONE = "it has no zone, and the column's times have one; add an offset such as +01:00, or Z"
_ISO_DATE = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"
_SECONDS = r"^-?\d{1,12}(\.\d*)?([eE]\+?\d\d?)?$"
_PACKED_DATE = r"^(19|20)\d\d((0\d|1[012])[0-3]\d)?$"
_USUAL = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:[0-5]\d)?)?"
)
_FEW = 256  # Arrow takes a millisecond however few the cells, which is more than a whole call does.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST, _LAST = -62_135_596_800, 253_402_300_799  # The years 1 to 9999.


class BadTime(ValueError):
    """Cell number `row` is no time. The message says why."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


class Written(NamedTuple):
    """Times as they were written, each [rows]."""

    clock: Array
    """Microseconds since 1970 on the writer's clock, as int64. Anything for a gap."""
    offset: Array
    """Seconds ahead of UTC, or NaN where none was written."""
    known: Array

    @property
    def has_zone(self) -> bool:
        return not np.isnan(self.offset[self.known]).all()

    def seconds(self, zoned: bool) -> Array:
        """float64 [rows], with NaN for a gap. Raises BadTime."""
        clock = self.clock
        if zoned:
            require(~self.known | ~np.isnan(self.offset), NO_ZONE)
            clock = clock - np.nan_to_num(self.offset).astype(np.int64) * 1_000_000
        return np.where(self.known, clock / 1e6, np.nan)


def require(good: Array, reason: str) -> None:
    if not good.all():
        raise BadTime(int(good.argmin()), reason)


def read_texts(texts: Sequence[str], zoned: bool) -> Array:
    """float64 seconds [rows] from ISO text or spelled seconds. An empty text is a gap."""
    if len(texts) <= _FEW:
        with suppress(ValueError):
            return np.array([_read_one(text, zoned) for text in texts], np.float64)
    cells = pa.array([text.strip() or None for text in texts], pa.string())
    if (written := plain_iso(cells)) is not None:
        return written.seconds(zoned)
    seconds, cells = split_seconds(cells)
    parts = extract(cells, _ISO_DATE)
    require(np.asarray(parts.is_valid()) | np.asarray(cells.is_null()), EXPECTED)
    date = {name: whole(parts, name) for name in ("year", "month", "day")}
    return np.where(np.isnan(seconds), assemble(parts, date).seconds(zoned), seconds)


def _read_one(text: str, zoned: bool) -> float:
    """Only the usual spellings. For anything else it raises ValueError, and Arrow has its turn."""
    if not text:
        return np.nan
    if not _USUAL.fullmatch(text):
        raise ValueError(text)
    moment = datetime.fromisoformat(text)
    if zoned and moment.tzinfo is None:
        raise ValueError(text)
    since = (moment if zoned else moment.replace(tzinfo=UTC)) - _EPOCH
    return since // timedelta(microseconds=1) / 1e6


def plain_iso(cells: Any) -> Written | None:
    """Arrow text, if it is all ISO times without a zone, or all in UTC. This is the quick way."""
    is_utc = cells.null_count < len(cells) and bool(pc.all(pc.ends_with(cells, "Z")).as_py())
    kind = pa.timestamp("us", "UTC" if is_utc else None)
    try:
        cells[:64].cast(kind)  # Arrow goes on to the end after a failure, and slowly.
        clock = cells.cast(kind).cast(pa.int64()).fill_null(0)
    except pa.ArrowInvalid:
        return None
    offset = np.full(len(cells), 0.0 if is_utc else np.nan)
    return Written(np.asarray(clock), offset, np.asarray(cells.is_valid()))


def split_seconds(cells: Any) -> tuple[Array, Any]:
    """The Arrow text's bare numbers, with NaN elsewhere, and the text without them."""
    packed = pc.match_substring_regex(cells, _PACKED_DATE).fill_null(False)
    require(~np.asarray(packed), "it could be a date or seconds; write a date as 2024-03-14")
    is_number = pc.match_substring_regex(cells, _SECONDS)
    numbers = pc.if_else(is_number, cells, None).cast(pa.float64())
    return np.asarray(numbers), pc.if_else(is_number, None, cells)


def extract(cells: Any, date: str) -> Any:
    """The groups of the pattern `date` and of `CLOCK`, as a struct that is null for other text."""
    return pc.extract_regex(cells, f"(?i)^{date}{CLOCK}$")


def whole(parts: Any, name: str) -> Array:
    """A group of digits as int64 [rows], with 0 where it is absent."""
    digits = pc.utf8_lpad(pc.struct_field(parts, name), 1, "0")
    return np.asarray(digits.cast(pa.int64()).fill_null(0))


def assemble(parts: Any, date: Mapping[str, Array]) -> Written:
    """The times that `extract` found, on the `year`, `month` and `day` that they name."""
    known = np.asarray(parts.is_valid())
    months = ((date["year"] - 1970) * 12 + date["month"] - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (date["day"] - 1).astype("timedelta64[D]")
    exists = (date["month"] >= 1) & (date["month"] <= 12) & (days.astype(months.dtype) == months)
    require(exists | ~known, "the calendar has no such day")
    seconds = days.astype(np.int64) * 86_400 + _time_of_day(parts)
    fraction = pc.utf8_rpad(pc.struct_field(parts, "fraction"), 6, "0").cast(pa.int64())
    return Written(seconds * 1_000_000 + np.asarray(fraction.fill_null(0)), _offsets(parts), known)


def _time_of_day(parts: Any) -> Array:
    hour, minute, second = (whole(parts, name) for name in ("hour", "minute", "second"))
    has_half = _has(parts, "half", ".")
    # A leap second counts as the first of the next minute, as it does in Unix time.
    exists = (hour <= np.where(has_half, 12, 23)) & (minute < 60) & (second <= 60)
    require(exists, "the clock has no such time")
    hour = np.where(has_half, hour % 12 + 12 * _has(parts, "half", "[pP]"), hour)
    return np.asarray(hour * 3600 + minute * 60 + second)


def _offsets(parts: Any) -> Array:
    hours, minutes = whole(parts, "zone_hour"), whole(parts, "zone_minute")
    require((hours < 24) & (minutes < 60), "no zone has such an offset")
    ahead = (hours * 3600 + minutes * 60 + whole(parts, "zone_second")) * np.where(
        _has(parts, "sign", "-"), -1, 1
    )
    return np.where(_has(parts, "zone", "."), ahead, np.nan)


def _has(parts: Any, name: str, pattern: str) -> Array:
    found = pc.match_substring_regex(pc.struct_field(parts, name), pattern)
    return np.asarray(found.fill_null(False))


def iso_text(seconds: float, zoned: bool) -> str:
    """To the microsecond, without trailing zeros. Beyond the calendar, it stays seconds."""
    if not _FIRST <= seconds <= _LAST:
        return repr(seconds)
    text = str(np.datetime64(round(seconds * 1e6), "us"))
    return re.sub(r"\.?0*$", "", text, count=1) + "Z" * zoned

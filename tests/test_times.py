"""Times as people write them, against the standard library's calendar."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from probserve_server.models.times import BadTime, iso_text, read_texts
from probserve_server.readers.cells import BadCell
from probserve_server.readers.times import TimeReader, is_times, read_times


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def column(*cells):
    return pa.chunked_array([cells[:1], cells[1:]], pa.string())


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("2019-03-14", (2019, 3, 14)),
        ("2019-03-14T16:11:05.25", (2019, 3, 14, 16, 11, 5, 250000)),
        ("1969-12-31 23:59:59.123456789", (1969, 12, 31, 23, 59, 59, 123456)),
        ("2019/3/14 6:11", (2019, 3, 14, 6, 11)),
        ("3/14/2019 16:11", (2019, 3, 14, 16, 11)),
        ("14.03.2019", (2019, 3, 14)),
        ("3/14/2019 12:05:00 AM", (2019, 3, 14, 0, 5)),
        ("3/14/2019, 12:05 pm", (2019, 3, 14, 12, 5)),
        ("3/3/2019 4:11 PM", (2019, 3, 3, 16, 11)),
        ("14-Mar-2019", (2019, 3, 14)),
        ("September 4, 2019", (2019, 9, 4)),
    ],
)
def test_a_file_may_spell_a_time_in_many_ways(text, parts):
    cells = column(text, None, text)
    assert is_times(cells)
    seconds, zoned = read_times(cells)
    np.testing.assert_array_equal(seconds, [utc(*parts), np.nan, utc(*parts)])
    assert not zoned


@pytest.mark.parametrize(
    "cells", [["16:11", "09:30"], ["20190314"], ["1.5"], ["a", "2019-03-14"], ["1.2.3"], [None]]
)
def test_other_text_is_not_times(cells):
    assert not is_times(column(*cells))


@pytest.mark.parametrize(
    ("cells", "row", "cause"),
    [
        (["3/3/2019", "3/4/2019"], 1, "the day or the month first"),
        (["13/3/2019", "3/14/2019"], 1, "have the day first"),
        (["2019-02-28", "2019-02-29"], 1, "no such day"),
        (["2019-02-28 25:00"], 0, "no such time"),
        (["3/14/19"], 0, "two digits"),
        (["2019-03-14", "soon"], 1, "expected a time"),
        (["20190314"], 0, "a date or seconds"),
        ([None, "43538.67"], 1, "count of days"),
        (["2019-03-14T10:00Z", "2019-03-14T10:00"], 1, "no zone"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_cause(cells, row, cause):
    with pytest.raises(BadCell, match=cause) as refusal:
        read_times(column(*cells))
    assert refusal.value.row == row


def test_an_earlier_chunk_settles_the_order_of_day_and_month():
    reader = TimeReader()
    reader.read(column("14/03/2019"))
    assert reader.read(column("01/04/2019"))[0] == [utc(2019, 4, 1)]
    with pytest.raises(BadCell, match="have the day first"):
        reader.read(column("04/14/2019"))


def test_an_offset_is_applied_only_in_a_zoned_column():
    moment = datetime(2019, 3, 14, 16, 11, tzinfo=timezone(-timedelta(hours=3, minutes=30)))
    for cells in (column(moment.isoformat(), None), pa.array([moment, None])):
        assert read_times(cells)[1]
        np.testing.assert_array_equal(read_times(cells)[0], [moment.timestamp(), np.nan])
        assert read_times(cells, False)[0][0] == utc(2019, 3, 14, 16, 11)
    assert read_texts([moment.isoformat()], True) == [moment.timestamp()]
    assert read_texts([moment.isoformat()], False) == [utc(2019, 3, 14, 16, 11)]
    with pytest.raises(BadTime, match="no zone"):
        read_texts(["2019-03-14"], True)
    with pytest.raises(BadCell, match="no zone"):
        read_times(pa.array([date(2019, 3, 14)]), True)


def test_a_call_may_mix_text_seconds_and_gaps():
    seconds = read_texts(["1552579860.5", "", "2019-03-14 16:11Z"], True)
    np.testing.assert_array_equal(seconds, [1552579860.5, np.nan, utc(2019, 3, 14, 16, 11)])
    assert read_times(pa.array([date(2019, 3, 14)]))[0] == [utc(2019, 3, 14)]


@pytest.mark.parametrize("zoned", [True, False])
def test_a_time_is_the_same_alone_and_in_a_long_column(zoned):
    for text in ("1969-12-31T23:59:59.123456789Z", "2019-03-14 16:11-03:30"):
        assert {*read_texts([text] * 1000, zoned)} == {*read_texts([text], zoned)}


def test_seconds_are_written_as_iso_text():
    assert iso_text(utc(2019, 3, 10), False) == "2019-03-10T00:00:00"
    assert iso_text(utc(1960, 3, 14, 16, 10, 20, 250000), True) == "1960-03-14T16:10:20.25Z"

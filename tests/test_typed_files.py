"""Files with times, new labels and columns to keep, read for a model that is described here."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import probserve
from probserve_server.cli.anomalies import Oddest
from probserve_server.cli.mixtures import row_columns
from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers import delimited
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.kept import Kept
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.rows import NewLabels, read_rows

MODEL = [ColumnShape("at", type="time"), ColumnShape("fare"), ColumnShape("zone", 2, ("a", "b"))]
FIRST_OF_APRIL = datetime(2024, 4, 1, 9, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2048)

    def read(text, model=MODEL, missing=None, **more):
        (path := tmp_path / "rows.csv").write_text(text)
        blocks = read_rows(path, model, ReadOptions(missing=missing), **more)
        return np.concatenate([rows for _, rows in blocks])

    return read


def test_a_day_far_down_the_file_tells_the_order_of_day_and_month(read):
    text = "at,fare,zone\n" + "01/04/2024 09:30,1.5,a\n" * 500 + "NA,1.5,a\n" * 300
    rows = read(text + "13/04/2024 09:30,1.5,a\n")
    assert_array_equal(rows[[0, 500, -1], 0], FIRST_OF_APRIL + np.array([0, np.nan, 12 * 86_400]))
    with pytest.raises(FileError, match="line 2, column at is '01/04/2024 09:30'; it could have"):
        read(text)


def test_new_labels_are_counted_and_their_text_is_at_hand(read, caplog):
    text = "at,fare,zone\n2024-04-01,1,b\n2024-04-01,1,moon\n2024-04-01,1,NA\n2024-04-01,1,7\n"
    assert_array_equal(read(text, new=(new := NewLabels()))[:, 2], [1, 2, np.nan, 2])
    assert new.take([2, 3, 4, 5]) == {1: {2: "moon"}, 3: {2: "7"}}
    assert "2 cells hold labels that the model has not seen" in caplog.text
    with pytest.raises(FileError, match="line 3, column zone is 'moon'; expected one of a, b"):
        read(text)


def test_kept_cells_stay_as_written_all_through_a_file(read):
    text = "id,at,fare,zone\n" + "007,2024-04-01,1.50,a\n" * 500 + ",2024-04-01,-9,a\n"
    rows = read(text, missing=["-9"], kept=(kept := Kept(["fare", "ID"])))
    assert_array_equal(rows[-2:, 1], [1.5, np.nan])
    assert kept.take(501) == {"fare": ["1.50"] * 500 + ["-9"], "ID": ["007"] * 500 + [None]}


def test_a_model_without_names_takes_the_columns_that_are_not_kept(read):
    rows = read("x,id,y\n1.5,a,2.5\n", [ColumnShape()] * 2, kept=Kept(["id"]))
    assert rows.tolist() == [[1.5, 2.5]]


def test_a_file_to_condition_on_may_have_some_columns_beside_those_kept(read):
    rows = read("id,fare\na,2.5\n", is_given=True, kept=Kept(["id"]))
    assert_array_equal(rows, [[np.nan, 2.5, np.nan]])


def test_a_typed_file_has_times_categories_and_anything_to_keep(tmp_path):
    at, zone = [datetime(2024, 4, 1, 9, 30)], pa.array(["b"]).dictionary_encode()
    table = pa.table({"at": at, "fare": [2], "zone": zone, "tags": [["x", "y"]]})
    pyarrow.parquet.write_table(table, path := tmp_path / "rows.parquet")
    ((_, rows),) = read_rows(path, MODEL, ReadOptions(), kept=(kept := Kept(["tags", "fare"])))
    assert rows.tolist() == [[FIRST_OF_APRIL, 2, 1]]
    assert kept.take(1) == {"tags": ['["x", "y"]'], "fare": [2]}
    with open_sheet(path, ReadOptions()) as sheet:
        assert sheet.categories == {2}


def test_the_oddest_rows_of_many_batches_are_those_of_a_stable_sort():
    tails, scores = np.random.default_rng(0).integers(0, 4, (2, 300)).astype(float)
    oddest = Oddest(25)
    for rows in np.split(np.arange(300), 10):
        oddest.add({"line": rows.tolist(), "tail_prob": tails[rows], "log_prob": scores[rows]})
    assert oddest.columns()["line"] == sorted(range(300), key=lambda r: (tails[r], scores[r]))[:25]


def test_cells_are_printed_as_times_whole_counts_and_labels():
    columns = (
        probserve.ColumnShape("at", 0, (), "time", zoned=True),
        probserve.ColumnShape("seats", 0, (), "count"),
        probserve.ColumnShape("zone", 2, ("a", "b"), "category"),
    )
    rows = np.array([[FIRST_OF_APRIL, 3, 1], [FIRST_OF_APRIL, 0, 2]]).repeat(2, axis=0)
    shape = probserve.RowShape("numbers", 3, 0, columns)
    printed = row_columns("value", shape, rows, {1: {2: "moon"}}, draws=2)
    assert printed["at"][0] == "2024-04-01T09:30:00Z"
    assert [*map(repr, printed["seats"])] == ["3", "3", "0", "0"]
    assert printed["zone"] == ["b", "b", "moon", "moon"]

"""Results that know their columns, from a stand-in server whose answers are written out here."""

import asyncio
import copy
import pickle
import sys
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta, timezone
from types import SimpleNamespace

import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from probserve import AsyncClient, Client, Error, _known_columns, _rows, tensors
from probserve.v1 import inference_pb2 as pb
from probserve.v1 import models_pb2
from probserve_server.errors import InvalidField
from probserve_server.models.base import ColumnShape, RowShape
from probserve_server.models.calls import Columns, Texts
from probserve_server.models.mixture.cells import CellReader
from probserve_server.transport.codecs import native
from tests.support.stand_in import stand_in

NOON = datetime(2024, 3, 14, 12, tzinfo=UTC)
COLUMNS = [
    {"name": "at", "type": "time", "zoned": True},
    {"name": "version", "type": "count"},
    {"name": "Home town", "type": "category", "categories": 2, "labels": ["Oslo", "Rome"]},
    {"name": "paid", "type": "category", "categories": 2, "labels": ["True", "False"]},
]
NAMES = ("at", "version", "Home town", "paid")
IMPUTED = np.array([[NOON.timestamp(), 3, 1, 0], [NOON.timestamp() + 0.25, 0, 2, 1]])
SENT = {"home_town": ["Rome", "Lima"]}


@contextmanager
def mixture_server():
    """Its `state` says which version answers, and which can be described."""
    state = SimpleNamespace(version=1, described={1: COLUMNS}, asked=[])

    def answer(*_):
        response = pb.ResponsibilitiesResponse(version=state.version)
        results = {"log_prob": [-1.0, -2.0], "component": [0, 0], "imputed": IMPUTED}
        for name, cells in (results | {"responsibilities": [[1.0], [1.0]]}).items():
            tensors.write(getattr(response, name), np.array(cells))
        for flags in ([0, 0, 0, 0], [0, 0, 1, 0]):
            tensors.write(response.unknown.add(), np.array(flags, bool))
        return response

    def describe(request, context):
        state.asked.append(request.model)
        if (number := int(request.model.partition(":")[2])) not in state.described:
            context.abort(grpc.StatusCode.NOT_FOUND, "retired")
        version = {"version": number, "state": models_pb2.VERSION_STATE_SERVING}
        version["values"] = {"columns": state.described[number]}
        return models_pb2.GetModelResponse(model={"name": "m", "versions": [version]})

    with stand_in(Responsibilities=answer, GetModel=describe) as state.address:
        yield state


@pytest.fixture
def fake():
    with mixture_server() as state, Client(state.address, multiplex=False) as client:
        state.ask = lambda: client.responsibilities("m", SENT, impute=True)
        state.close = client.close
        yield state


def test_a_frame_has_names_labels_counts_and_times_after_the_client_is_gone(fake):
    result = fake.ask()
    fake.close()
    wanted = {
        "at": [NOON, NOON + timedelta(seconds=0.25)],
        "version": [3, 0],
        "Home town": ["Rome", "Lima"],
        "paid": [True, False],
        "log_prob": [-1, -2],
        "responsibilities_0": [1, 1],
        "component": [0, 0],
        "unknown_Home town": [False, True],
        "unknown_paid": [False, False],
        "version_": [1, 1],
    }
    for own in (result, pickle.loads(pickle.dumps(result)), copy.copy(result)):
        frame = own.to_frame()
        assert own.columns == NAMES
        assert frame.to_dict("list") == wanted
        assert [frame[name].dtype.kind for name in ("at", "version", "paid")] == ["M", "i", "b"]
    assert_array_equal(result.to_dict()["imputed_2"], [1, 2])


def test_each_version_is_described_once_and_keeps_its_own_names(fake):
    first, _ = fake.ask(), fake.ask()
    fake.version, fake.described = 2, {2: [{**COLUMNS[0], "name": "when"}, *COLUMNS[1:]]}
    assert (fake.ask().columns[0], first.columns[0]) == ("when", "at")
    assert fake.asked == ["m:1", "m:2"]


def test_a_version_number_that_is_used_again_is_described_again(fake, monkeypatch):
    monkeypatch.setattr(_known_columns, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(_known_columns, "_RETRY_SECONDS", 0)
    first = fake.ask()
    fake.described = {1: [{**COLUMNS[0], "name": "when"}, *COLUMNS[1:]]}
    assert (fake.ask().columns[0], first.columns[0]) == ("when", "at")
    fake.described = {}
    assert fake.ask().columns[0] == "when"


def test_a_version_that_cannot_be_described_still_answers(fake):
    fake.described = {}
    result = fake.ask()
    assert_array_equal(result.imputed, IMPUTED)
    with pytest.raises(Error, match="columns of version 1 are unknown"):
        result.to_frame()


def test_concurrent_tasks_share_one_description(fake):
    async def main():
        async with AsyncClient(fake.address, multiplex=False) as client:
            return await asyncio.gather(*(client.responsibilities("m", SENT) for _ in range(8)))

    assert {result.columns for result in asyncio.run(main())} == {NAMES}
    assert fake.asked == ["m:1"]


def test_a_frame_needs_pandas_and_says_so(fake, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="needs pandas"):
        fake.ask().to_frame()


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (3, 20), (2, 200)])
def test_flags_are_encoded_as_protobuf_would_encode_a_tensor_a_row(raw, shape):
    flags = np.asfortranarray(np.random.default_rng(0).random(shape) < 0.5)
    found, wanted = pb.SampleResponse(), pb.SampleResponse()
    native.write_outputs(found, {"unknown": flags}, raw)
    for row in flags:
        tensors.write(wanted.unknown.add(), row, raw)
    assert found == wanted


def read(column, cells, accepts_new=True):
    """What the model gets for a column that the client is given."""
    shape = RowShape("numbers", 1, columns=(column,))
    reader = CellReader(SimpleNamespace(row_shapes=lambda: (shape, shape), left_out=None))
    ((_, sent),) = _rows.read("values", {"x": cells}).cells
    payload = Columns([("x", Texts(sent) if isinstance(sent, list) else sent)], False)
    return reader.read("values", payload, accepts_new)[0][:, 0]


CLOCK = datetime(2024, 3, 14, 12)
ZONED = CLOCK.replace(tzinfo=timezone(-timedelta(hours=3, minutes=30)))
POLARS_LIKE = SimpleNamespace(dtype=SimpleNamespace(time_zone="x"), to_list=lambda: [ZONED, None])


@pytest.mark.parametrize(
    "cells",
    [
        [CLOCK, None],
        [CLOCK.isoformat(" "), np.nan],
        [np.datetime64(CLOCK, "ns"), np.datetime64("NaT")],
        np.array([CLOCK, None], "datetime64[m]"),
        pd.Series([CLOCK, pd.NaT]),
        pd.Series([CLOCK, None], dtype="category"),
        pa.chunked_array([[CLOCK], [None]], pa.timestamp("ms")),
    ],
)
def test_clock_times_of_any_type_are_read_as_written_and_never_as_instants(cells):
    assert_array_equal(read(ColumnShape("x", type="time"), cells), [NOON.timestamp(), np.nan])
    with pytest.raises(InvalidField, match=r"row 0, column 'x' is '2024-03-14.*it has no zone"):
        read(ColumnShape("x", type="time", zoned=True), cells)


@pytest.mark.parametrize(
    "cells",
    [
        [ZONED, None],
        pd.Series([ZONED, pd.NaT]),
        pd.DatetimeIndex([ZONED, pd.NaT]),
        pd.Series([ZONED, None], dtype="category"),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array([ZONED, None]))),
        pa.array([ZONED, None]),
        POLARS_LIKE,
    ],
)
def test_zoned_times_of_any_type_keep_their_zone(cells):
    assert_array_equal(read(ColumnShape("x", type="time"), cells), [NOON.timestamp(), np.nan])
    zoned = ColumnShape("x", type="time", zoned=True)
    assert_array_equal(read(zoned, cells), [ZONED.timestamp(), np.nan])


def test_dates_and_seconds_are_times_too():
    cells = [date(2024, 3, 14), NOON.timestamp()]
    assert read(ColumnShape("x", type="time"), cells).tolist() == [cells[1] - 43_200, cells[1]]


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(["2", None, "7"], dtype="string"),
        pd.Series([2, None, 7], dtype="Int64"),
        pd.Series([2, None, 7], dtype="category"),
        pa.chunked_array([pa.array(["2", None, "7"]).dictionary_encode()]),
        pa.array([2, None, 7]),
    ],
)
def test_a_new_label_of_any_type_is_one_past_the_last(cells):
    column = ColumnShape("x", 3, ("1", "2", "3"))
    assert_array_equal(read(column, cells), [1, np.nan, 3])
    with pytest.raises(InvalidField, match=r"row 2.*expected one of 1, 2, 3"):
        read(column, cells, accepts_new=False)


@pytest.mark.parametrize("cell", [[1], {"a": 1}, timedelta(1), object(), "\ud800", -1, 0.5, np.inf])
def test_what_is_no_label_is_never_taken_for_a_new_one(cell):
    with pytest.raises(InvalidField, match="row 1"):
        read(ColumnShape("x", 2, ("a", "b")), [0, cell])


def test_a_high_code_is_a_new_label_and_the_callers_array_stays_as_it_was():
    shape = RowShape("numbers", 2, columns=(ColumnShape(), ColumnShape(categories=2)))
    reader = CellReader(SimpleNamespace(row_shapes=lambda: (shape, shape), left_out=None))
    rows = np.array([[9.0, 9.0]])
    assert reader.read("values", rows, True)[0].tolist() == [[9, 2]]
    assert rows.tolist() == [[9, 9]]

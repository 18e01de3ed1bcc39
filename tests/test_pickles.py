"""The pickle reader builds data, records other objects, and runs nothing."""

import collections
import datetime
import decimal
import functools
import os
import pickle
import subprocess
import zoneinfo

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from probserve_server.errors import FileError
from probserve_server.importers.sources import pickles
from probserve_server.importers.sources.inert import Instance, Name
from probserve_server.importers.sources.pickles import is_pickle, parse_pickle, read_pickle

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
CUBE = np.arange(24.0).reshape(2, 3, 4)
ARRAYS = [
    CUBE,
    np.asfortranarray(CUBE),
    CUBE.transpose(1, 0, 2),
    CUBE.astype(">f4"),
    np.array(3, "u1"),
    np.zeros((0, 2), "f2"),
    np.array([True, False]),
    np.array(["Zürich", ""]),
    np.array([["a", None], [1, 2.5]], object).T,
    np.array(["2015-07-01"], "M8[D]"),
]


class Settings:
    def __init__(self):
        self.rate, self.itself = np.float32(0.5), self


class Calls:
    def __init__(self, function, *args):
        self.call = (function, args)

    def __reduce__(self):
        return self.call


def assert_same_arrays(read):
    for got, wanted in zip(read, ARRAYS, strict=True):
        assert_array_equal(got, wanted.astype(wanted.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_data_comes_back_as_it_was(protocol):
    plain = [None, 2**70, "é", b"\xff", b"", 1j, {1}, frozenset("a"), (np.int16(3), np.dtype("U9"))]
    plain += [collections.OrderedDict(a=[1]), collections.defaultdict(list, {np.int64(2): 3})]
    read = parse_pickle(pickle.dumps((plain, ARRAYS, ARRAYS[0]), protocol), "p")
    assert read[0] == plain
    assert_same_arrays(read[1])
    assert read[2] is read[1][0]


@pytest.mark.parametrize("compress", [0, 1, 9, "gzip", "bz2", "xz", "lzma", "lz4"])
def test_joblib(tmp_path, compress):
    path = tmp_path / "model"
    joblib.dump(ARRAYS, path, compress=0 if compress == "lz4" else compress)
    if compress == "lz4":
        path.write_bytes(pa.compress(path.read_bytes(), "lz4", asbytes=True))
    assert is_pickle(path)
    assert_same_arrays(read_pickle(path))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_object_becomes_a_record(protocol):
    record, kind = parse_pickle(pickle.dumps((Settings(), Settings), protocol), "p")
    assert (record.name, record.args) == (f"{__name__}.Settings", ())
    assert record.state == {"rate": 0.5, "itself": record}
    assert kind == Name(record.name)


def test_everyday_objects_are_not_taken_for_code():
    zone = zoneinfo.ZoneInfo("UTC")
    values = [datetime.datetime(2020, 1, 1, tzinfo=zone), decimal.Decimal(1), range(3)]
    values += [pd.Timestamp(0), pd.DataFrame({"a": [1], "b": ["x"]}), collections.deque([1])]
    values += [np.random.default_rng(0), np.random.RandomState(0), functools.partial(max, 1)]
    assert all(isinstance(v, Instance) for v in parse_pickle(pickle.dumps(values), "p"))


def test_embedded_functions_and_classes_are_skipped(tmp_path):
    marker = tmp_path / "ran"

    class Custom(Settings):
        def __setstate__(self, state):
            marker.touch()

    content = cloudpickle.dumps([lambda: os.system(f"touch {marker}"), Custom, Custom(), 7])
    assert parse_pickle(content, "p")[-1] == 7
    assert not marker.exists()


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda path: Calls(os.system, f"touch {path}"), "system"),
        (lambda path: Calls(eval, f"open({path!r}, 'w')"), "builtins.eval"),
        (lambda path: Calls(open, path, "w"), "open"),
        (lambda path: Calls(subprocess.Popen, ["touch", path]), "Popen"),
        (lambda path: Calls(np.save, path, 1), "numpy.save"),
    ],
)
def test_a_request_to_act_is_refused_by_name(tmp_path, protocol, call, name):
    content = pickle.dumps({"deep": [call(str(tmp_path / "ran"))]}, protocol)
    with pytest.raises(FileError, match=f"asks to call '.*{name}'"):
        parse_pickle(content, "p")
    assert not list(tmp_path.iterdir())


def test_a_request_inside_a_joblib_array_is_refused(tmp_path):
    joblib.dump(np.array([Calls(os.mkdir, str(tmp_path / "ran"))]), tmp_path / "m.joblib")
    with pytest.raises(FileError, match="mkdir"):
        read_pickle(tmp_path / "m.joblib")
    assert not (tmp_path / "ran").exists()


def test_every_cut_of_a_file_is_refused(tmp_path):
    joblib.dump({"a": CUBE, "b": Settings()}, tmp_path / "m")
    content = (tmp_path / "m").read_bytes()
    for size in range(len(content)):
        with pytest.raises(FileError, match="not a readable pickle"):
            parse_pickle(content[:size], "p")


def test_expansion_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_BYTES", 1000)
    joblib.dump(np.zeros(1000), tmp_path / "m", compress=3)
    with pytest.raises(FileError, match="more than 1,000 bytes"):
        read_pickle(tmp_path / "m")

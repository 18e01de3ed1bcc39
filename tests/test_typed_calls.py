"""New labels, explanations and unread columns on every way in."""

import asyncio
import csv
import json
from datetime import time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from probserve import AsyncClient, Error
from probserve_server.engine.grouping import group_key
from probserve_server.models.calls import SCORE, Call
from tests.support import http
from tests.support.cases import assert_near
from tests.support.server import cli
from tests.support.synthetic import PETS

SENT = {"weight": [3.5, 90.0, None], "species": ["emu", "dog", "cat"]}
ROWS = np.array([[3.5, np.nan], [90, 1], [np.nan, 0]])
UNKNOWN = [[False, True], [False, False], [False, False]]
CSV = "id,weight,species\n-1,3.5,emu\n=2,90,dog\n003,,cat\n"


@pytest.fixture(params=["gRPC", "HTTP"])
def caller(request, server, client):
    return client if request.param == "gRPC" else http.HttpClient(server)


@pytest.fixture
def call(server):
    def call(*arguments, stdin):
        printed = cli(*arguments, "--server", server.address, stdin=stdin).stdout
        return list(csv.DictReader(printed.splitlines()))

    return call


def test_the_options_and_their_results(caller):
    scored = caller.score("pets", SENT, unseen="missing", explain=True)
    assert scored.columns == ("weight", "species")
    assert_near(scored.log_prob, PETS.log_prob(ROWS), 1e-9)
    assert_array_equal(np.isnan(scored.column_tail_prob), np.isnan(ROWS))
    assert scored.expected.shape == (3, 2)
    assigned = caller.responsibilities("pets", SENT, unseen="missing")
    drawn = caller.sample("pets", SENT, unseen="missing", n=2)
    for unknown in (scored.unknown, assigned.unknown, drawn.unknown[::2]):
        assert type(unknown) is list
        assert [row.tolist() for row in unknown] == UNKNOWN
    for wrong in (["missing"], "x" * 100, "rare"):
        with pytest.raises(Error, match="unseen"):
            caller.score("pets", SENT, unseen=wrong)


def test_the_openapi_document_has_them(server):
    conforms, body = (
        http.schema_check(server),
        {"values": SENT, "unseen": "missing", "explain": True},
    )
    conforms("ScoreRequest", body)
    conforms("ScoreResponse", http.request(server, "/v1/models/pets/score", body).json)


def test_open_inference_gives_whole_tensors_and_lets_every_output_be_named(server):
    inputs = [{"name": "values", "datatype": "FP64", "shape": [1, 2], "data": [3.5, 7]}]

    def outputs(names, **parameters):
        body = {"inputs": inputs, "parameters": {"unseen": "missing", **parameters}}
        body["outputs"] = [{"name": name} for name in names]
        reply = http.request(server, "/v2/models/pets/infer", body)
        return {output["name"]: output for output in reply.json["outputs"]}

    explained = outputs([], explain="true")
    assert (explained["unknown"]["shape"], explained["unknown"]["data"]) == ([1, 2], [False, True])
    assert explained.keys() - outputs(explained).keys() == {"expected", "column_tail_prob"}


def test_calls_merge_only_with_like_options():
    choices = [{"unseen": "rare"}, {"unseen": "missing"}, {"unseen": "rare", "explain": True}, {}]
    keys = {group_key(Call("m", SCORE, np.zeros(2), options=o), ()) for o in choices * 2}
    assert len(keys - {None}) == len(choices)


def test_each_call_of_a_stack_gets_its_own_flags(server):
    rows = np.array([[3.5, code] for code in (0, 5, 1, 3)] * 4)

    async def main():
        async with AsyncClient(server.address) as client:
            calls = (client.score("pets", row, unseen="missing", explain=True) for row in rows)
            return await asyncio.gather(*calls)

    for row, result in zip(rows, asyncio.run(main()), strict=True):
        assert [flags.tolist() for flags in result.unknown] == [[False, row[1] > 2]]
        assert result.to_frame()["unknown_species"].tolist() == [row[1] > 2]


class Hostile:
    def __ne__(self, other):
        raise RuntimeError


UNREAD = [
    [b"\xff", b"a", None],
    [1.5, "a", [1]],
    [np.zeros(2), np.zeros((2, 3)), "a"],
    [np.inf, -np.inf, 0.0],
    [10**5000, 1, 2],
    ["\ud800", "a", "b"],
    [timedelta(1), time(1), Decimal("sNaN")],
    [1j, 2j, 3j],
    [Hostile(), 1, {1}],
    [[], [], []],
]


def test_columns_that_the_model_does_not_read_never_fail_a_call(client):
    known = {"weight": ROWS[:, 0], "species": ROWS[:, 1]}
    frame = pd.DataFrame(known | {n: pd.Series(c, dtype=object) for n, c in enumerate(UNREAD)})
    frame["cut"], frame["month"] = pd.cut([1, 2, 3], 2), pd.period_range("2024-01", periods=3)
    table = pa.table([*known.values(), *[[{"a": [1]}] * 3] * 2], [*known, "twin", "twin"])
    twins = frame.set_axis([*known, *["twin"] * (frame.shape[1] - 2)], axis=1)
    mapping = known | dict(enumerate(UNREAD)) | {"\ud800": "one", "deep": np.zeros((1,) * 9)}
    for rows in (frame, twins, table, mapping, frame.to_dict("records")):
        assert_near(client.score("pets", rows).log_prob, PETS.log_prob(ROWS), 1e-9)


def test_nor_do_members_of_json_rows(server):
    notes = [{"a": ["\ud800"]}, "\udc00", 10**30]
    rows = [{"weight": 3.5, "species": "cat", "note": note} for note in notes]
    reply = http.request(server, "/v1/models/pets/score", {"values": rows})
    assert_near(reply.json["log_prob"], PETS.log_prob(np.array([[3.5, 0]] * 3)), 1e-9)
    for label in ("\ud800", ["cat"]):
        body = {"values": [rows[0], rows[0] | {"species": label}], "unseen": "missing"}
        assert "row 1" in http.request(server, "/v1/models/pets/score", body).error["message"]


def test_every_kind_gives_a_frame(client):
    text, drawn = client.score("lm", ["And God", "said"]), client.sample("cartpole", [0.0] * 4, n=3)
    for result in (text, drawn):
        assert result.columns is None
        pd.testing.assert_frame_equal(result.to_frame(), pd.DataFrame(result.to_dict()))
    assert "values_0" in client.sample("mix-diagonal").to_frame()


def test_the_oddest_rows_come_first_with_their_lines_ids_and_reasons(call):
    flags = ("--unseen", "missing", "--explain", "--keep", "id")
    rows = call("score", "pets", *flags, stdin=CSV)
    assert [(row["id"], row["unknown"]) for row in rows] == [
        ("-1", "1"),
        ("'=2", "0"),
        ("003", "0"),
    ]
    assert_near([float(row["log_prob"]) for row in rows], PETS.log_prob(ROWS), 1e-9)
    assert call("score", "pets", *flags, "--top", 1, stdin=CSV) == [rows[1] | {"line": "3"}]
    assert rows[1]["reason"] == f"weight is 90; expected {float(rows[1]['expected_weight']):.4g}"
    assert rows[1]["expected_species"] in ("cat", "dog", "dodo")


def test_kept_cells_follow_draws_and_lose_no_name(call):
    flags = ("--unseen", "missing", "--keep", "id,species")
    drawn = call("sample", "pets", "-", "-n", 2, *flags, stdin=CSV)
    assert [row["input_species"] for row in drawn] == ["emu", "emu", "dog", "dog", "cat", "cat"]
    assert {row["species"] for row in drawn} <= {"cat", "dog", "dodo"}
    assert [row["species"] for row in call("responsibilities", "pets", *flags, stdin=CSV)] == SENT[
        "species"
    ]


def test_a_policys_table_or_records_have_columns_to_keep(call, tmp_path):
    records = "".join(json.dumps({"obs": [0, 0, 0, 0], "action": 1, "run": r}) + "\n" for r in "ab")
    for text in (records, "run,w,x,y,z,push\na,0,0,0,0,1\nb,0,0,0,0,1\n"):
        assert [row["run"] for row in call("score", "cartpole", "--keep", "run", stdin=text)] == [
            *"ab"
        ]
    np.savez(path := tmp_path / "steps.npz", obs=np.zeros((2, 4)), run=[7, 8])
    drawn = call("sample", "cartpole", path, "--keep", "run", stdin=None)
    assert [row["run"] for row in drawn] == ["7", "8"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score", "pets"], "line 2, column species is 'emu'"),
        (["score", "pets", "--keep", "key"], "has no column 'key'"),
        (["score", "lm", "--keep", "id"], "no columns for --keep"),
        (["score", "lm", "--top", 3], "--top is for a mixture"),
        (["sample", "pets", "--keep", "id"], "there is none"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused(server, arguments, cause):
    assert cause in cli(*arguments, "--server", server.address, stdin=CSV, ok=False).stderr

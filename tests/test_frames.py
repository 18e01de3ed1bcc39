"""Data frames and rows as they come out of pandas, against densities that are worked out here."""

import json
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from probserve import Error
from probserve_server import load
from tests.support import http
from tests.support.cases import assert_near

# One component: a standard normal `size`, and a `sold` whose true does not have the code 1.
RECORD = [0, [1.0], [[[[0.0], [[1.0]]], [[0.7, 0.3]]]]]
FRAME = pd.DataFrame({"sold": [True, False, True], "size": [0.5, 1.0, 0.0]})
WANTED = norm.logpdf(FRAME["size"]) + np.log([0.7, 0.3, 0.7])
GAPPY = [True, False, None]
WANTED_WITH_GAP = norm.logpdf(FRAME["size"]) + np.log([0.7, 0.3, 1])


@pytest.fixture(scope="module")
def shop(repository, make_model, tmp_path_factory):
    source = tmp_path_factory.mktemp("shop") / "record.json"
    source.write_text(json.dumps(RECORD))
    names = ("--columns", "size,sold", "--labels", "sold=True,False")
    make_model("shop", "import", "mixture", source, *names)
    with load(repository / "shop") as model:
        yield model


@pytest.fixture(params=["in process", "in pieces", "gRPC"])
def score(request, shop, client, monkeypatch):
    if request.param == "gRPC":
        return lambda rows: client.score("shop", rows).log_prob
    if request.param == "in pieces":
        monkeypatch.setattr(shop, "_piece_cost", 1)
    return lambda rows: shop.score(rows).log_prob


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["boolean", "object", "category"])
def test_a_gap_among_flags_changes_no_other_row(score, dtype):
    assert_near(score(FRAME.astype({"sold": dtype})), WANTED, 1e-12)
    assert_near(score(FRAME.assign(sold=pd.Series(GAPPY, dtype=dtype))), WANTED_WITH_GAP, 1e-12)


def test_rows_of_a_frame_keep_their_names(score):
    series = [row for _, row in FRAME.iterrows()]
    assert_near(score(series), WANTED, 1e-12)
    assert_near(score([series[0], series[1][::-1], series[2]]), WANTED, 1e-12)
    assert_near(score(FRAME.itertuples()), WANTED, 1e-12)
    assert_near(score(FRAME.to_dict("records")), WANTED, 1e-12)
    assert_near(score(next(FRAME.itertuples(index=False))), WANTED[:1], 1e-12)
    assert_near(score({"size": 0.5, "sold": True}), WANTED[:1], 1e-12)


def test_tuples_that_lost_their_names_are_taken_in_order(score):
    frame = pd.DataFrame({"size (m)": FRAME["size"], "code": [0, 1, 0]})
    assert_near(score(frame.itertuples(index=False)), WANTED, 1e-12)


def test_a_model_without_names_takes_named_rows_in_order(client):
    states = np.random.default_rng(0).normal(size=(3, 4))
    rows = map(namedtuple("State", "z y x w")._make, states)
    found, wanted = (client.sample("cartpole", given, seed=1) for given in (rows, states))
    assert_near(found.log_prob, wanted.log_prob, 1e-6)


OTHERS = {
    "dates": pd.date_range("2020", periods=3),
    "zoned dates": pd.date_range("2020", periods=3, tz="UTC"),
    "durations": pd.to_timedelta([1, 2, 3], "s"),
    "lists": [[1, 2], [], None],
    "mappings": [{"a": 1}] * 3,
}


@pytest.mark.parametrize("kind", OTHERS)
def test_a_column_of_another_type_matters_only_if_it_is_read(score, kind):
    assert_near(score(FRAME.assign(other=OTHERS[kind])), WANTED, 1e-12)
    with pytest.raises(
        Error, match=r"row 0, column 'size' is '(<\w+>|2020-.*)'; expected a number"
    ):
        score(FRAME.assign(size=OTHERS[kind]))


def test_json_rows_are_read_alike(server, shop):
    cells = zip(FRAME["size"], GAPPY, strict=True)
    rows = [{"sold": sold, "size": size, "meta": {"a": [1]}} for size, sold in cells]
    reply = http.request(server, "/v1/models/shop/score", {"values": rows})
    assert_near(np.array(reply.json["log_prob"]), WANTED_WITH_GAP, 1e-12)


@pytest.mark.parametrize("piece", [1, 100])
def test_a_loaded_model_flags_new_labels_and_gives_a_frame(shop, monkeypatch, piece):
    monkeypatch.setattr(shop, "_piece_cost", piece)
    rows = FRAME.assign(sold=["true", "false", "maybe"])
    result = shop.responsibilities(rows, impute=True, unseen="missing")
    assert_near(result.log_prob, WANTED_WITH_GAP, 1e-12)
    assert [flags.tolist() for flags in result.unknown] == [[0, 0], [0, 0], [0, 1]]
    pd.testing.assert_frame_equal(result.to_frame()[["sold", "size"]], FRAME)

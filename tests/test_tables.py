"""Feature tables: what `import table` stores, and calls that name their rows."""

import json

import grpc
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from probserve import Client, Error, TableRows
from probserve_server.bundle.reading import Bundle
from probserve_server.models.kinds import read_spec
from probserve_server.models.table.storage import StoredArray
from tests.support import cases
from tests.support.cases import assert_near
from tests.support.http import request
from tests.support.server import cli
from tests.support.synthetic import PETS, write_checkpoint

PAGES = cases.DATA / "varfeeder/pages"
KENNEL = "tag,species,weight,motto\n007,cat,3.5,And God\nNA,dog,,said\n12,,18.25,\n"
KENNEL_ROWS = np.array([[3.5, 0], [np.nan, 1], [18.25, np.nan]])


@pytest.fixture(scope="module", autouse=True)
def tables(make_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "kennel.csv").write_text(KENNEL)
    identity = {"out/kernel": np.eye(60, dtype="f4"), "std": np.zeros(60, "f4")}
    write_checkpoint(folder / "echo/model", identity)
    make_model("echo", "import", "policy", folder / "echo", "--log-std", "std")
    make_model("kennel", "import", "table", folder / "kennel.csv", "--key", "TAG")
    make_model("pages", "import", "table", PAGES, "--key", "page")


def stored(folder):
    """Each array's type, and its rows as lists."""
    bundle = Bundle(folder)
    found = {}
    for index, spec in enumerate(read_spec(bundle).arrays):
        cells = StoredArray(spec.model_copy(update={"shape": (spec.size,)}), index, bundle)
        found[spec.name] = spec.dtype, np.reshape(cells.take(np.arange(spec.size)), spec.shape)
    return found


def assert_holds_the_pages(client, folder):
    case, table = cases.expected(PAGES), client.model("pages").versions[0].table
    assert table.arrays == {n: (t["dtype"], tuple(t["shape"])) for n, t in case["tensors"].items()}
    with np.load(PAGES / "expected.npz") as wanted:
        assert table.values == case["plain_vars"] | {"scale": wanted["scale"].item()}
        for name, (_, cells) in stored(folder).items():
            assert_array_equal(cells, wanted[name])


def test_a_varfeeder_is_served_whole(client, repository):
    assert_holds_the_pages(client, repository / "pages/1")
    with np.load(PAGES / "expected.npz") as wanted:
        rows = np.flatnonzero(np.isfinite(wanted["hits"]).all(axis=1))[::-1]
        named = TableRows("pages", "hits", keys=wanted["page"][rows])
        assert_array_equal(client.sample("echo", named, greedy=True).values, wanted["hits"][rows])


def test_rows_by_key_or_index_answer_as_if_sent(server, multiplex):
    wanted = PETS.log_prob(KENNEL_ROWS)
    with Client(server.address, multiplex=multiplex) as client:
        by_key = client.score("pets", TableRows("kennel", keys=[12, "007", "NA"]))
        by_index = client.responsibilities("pets", TableRows("kennel:1", indices=[1, 1]))
    assert_near(by_key.log_prob, wanted[[2, 0, 1]], 1e-9)
    assert_near(by_index.log_prob, wanted[[1, 1]], 1e-9)
    assert (by_key.values_table, by_key.given_table) == ("kennel:1", None)
    assert by_index.values_table == "kennel:1"


def test_text_from_a_table_on_both_sides(client):
    first, second = (TableRows("kennel", "motto", indices=row) for row in (0, 1))
    result = client.score("lm", second, given=first)
    assert_near(result.log_prob, client.score("lm", "said", "And God").log_prob, 1e-4)
    assert (result.values_table, result.given_table) == ("kennel:1", "kennel:1")
    tokens = list(client.stream_sample("lm", first, max_tokens=2, seed=1))
    assert {token.given_table for token in tokens} == {"kennel:1"}


def test_an_array_of_one_axis_is_a_number_a_row(client):
    result = client.score("mix-one-column", TableRows("kennel", "Weight", indices=[0, 2]))
    assert_near(result.log_prob, client.score("mix-one-column", [3.5, 18.25]).log_prob, 1e-9)


def test_dates_as_keys(client, make_model, tmp_path):
    days = pd.to_datetime(["2026-01-02", "2026-01-03"])
    pd.DataFrame({"day": days, "x": [1.0, 2.0]}).to_parquet(tmp_path / "t")
    make_model("daily", "import", "table", tmp_path / "t", "--key", "day")
    wanted = client.score("mix-one-column", [2.0]).log_prob
    for key in ("2026-01-03", days[1], days[1:], days[1].date(), days.to_numpy("M8[ns]")[1:]):
        result = client.score("mix-one-column", TableRows("daily", "x", keys=key))
        assert_near(result.log_prob, wanted, 1e-9)


def test_a_mixture_is_given_only_its_own_columns_of_a_table(client):
    drawn = client.sample("pets", TableRows("kennel", keys="007"), seed=1)
    assert drawn.values.tolist() == [[3.5, 0]]


def test_a_new_version_is_named_in_the_answer(client, make_model, tmp_path):
    for version, weight in ((1, 3.5), (2, 18.25)):
        np.savez(tmp_path / "t.npz", rows=[[weight, np.nan]])
        make_model("changing", "import", "table", tmp_path / "t.npz")
        result = client.score("pets", TableRows("changing", "rows", 0))
        assert result.values_table == f"changing:{version}"
        assert_near(result.log_prob, PETS.log_prob(np.array([[weight, np.nan]])), 1e-9)


@pytest.mark.parametrize(
    ("model", "rows", "code", "cause"),
    [
        ("pets", TableRows("nope", indices=0), "NOT_FOUND", "values: the table cannot be read"),
        ("pets", TableRows("kennel:9", indices=0), "NOT_FOUND", "no version or label '9'"),
        ("pets", TableRows("kennel", "size", 0), "NOT_FOUND", "no array 'size'; it has tag"),
        ("pets", TableRows("kennel", keys=["12", 7]), "NOT_FOUND", "row 1 names the key '7'"),
        ("pets", TableRows("kennel", indices=[0, -1]), "INVALID_ARGUMENT", "row 1 is -1"),
        ("pets", TableRows("kennel", indices=3), "INVALID_ARGUMENT", "from 0 to 2"),
        ("pets", TableRows("kennel", indices=0.5), "INVALID_ARGUMENT", "expected whole numbers"),
        ("pets", TableRows("kennel"), "INVALID_ARGUMENT", "the batch is empty"),
        ("pets", TableRows("kennel", "", 0, "12"), "INVALID_ARGUMENT", "both indices and keys"),
        ("pets", TableRows("iris", indices=0), "INVALID_ARGUMENT", "'iris' is a model"),
        ("pets", TableRows("pages", indices=0), "INVALID_ARGUMENT", "so name an array"),
        ("pets", TableRows("pages", "scale", 0), "INVALID_ARGUMENT", "is float32 []"),
        ("pets", TableRows("pages", "dow", keys="a"), "INVALID_ARGUMENT", "60 rows and the key"),
        ("pets", TableRows("pages", "cube", 0), "INVALID_ARGUMENT", "got shape [1, 6]"),
        ("kennel", [1.0], "FAILED_PRECONDITION", "'kennel' is a feature table"),
    ],
)
def test_a_bad_reference_is_refused(client, model, rows, code, cause):
    with pytest.raises(Error) as refusal:
        client.score(model, rows)
    assert refusal.value.code == grpc.StatusCode[code]
    assert cause in refusal.value.message


def test_a_csv_gets_its_columns_types(tmp_path):
    (tmp_path / "t").write_text(
        "zip;n;x;y;ok;gappy\n01;9007199254740993;1,5;2;TRUE;1\n20;-2;3;4;false;"
    )
    cli("import", "table", tmp_path / "t", "--to", tmp_path / "m", "--array", "point=X,y")
    found = {
        name: (dtype, cells.tolist()) for name, (dtype, cells) in stored(tmp_path / "m/1").items()
    }
    assert json.dumps(found) == json.dumps(
        {
            "zip": ("string", ["01", "20"]),
            "n": ("int64", [9007199254740993, -2]),
            "ok": ("bool", [True, False]),
            "gappy": ("float64", [1.0, np.nan]),
            "point": ("float64", [[1.5, 2.0], [3.0, 4.0]]),
        }
    )


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "small": np.int8([1, -2]),
        "kind": pd.Categorical(["é", None]),
        "day": np.array(["2026-01-02", "NaT"], "M8[ms]"),
        "embedding": list(np.float32([[1, 2], [3, 4]])),
    }
    pd.DataFrame(columns, index=[5, 3]).to_parquet(tmp_path / "t")
    cli("import", "table", tmp_path / "t", "--to", tmp_path / "m", "--key", "small")
    assert {n: (dtype, c.tolist()) for n, (dtype, c) in stored(tmp_path / "m/1").items()} == {
        "small": ("int8", [1, -2]),
        "kind": ("string", ["é", ""]),
        "day": ("datetime64[ms]", ["2026-01-02 00:00:00.000", ""]),
        "embedding": ("float32", [[1, 2], [3, 4]]),
    }


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("k,x\na,1\nb,2\na,3\n", ["--key", "k"], "is 'a' in rows 1 and 3"),
        ("k,x\n,1\n,2\n", ["--key", "k"], "is '' in rows 1 and 2"),
        (pd.DataFrame({"x": [1.5]}).to_parquet(), ["--key", "x"], "is float64 [1]"),
        ("k,x\na,1\n", ["--key", "id"], "has no column 'id'; it has k, x"),
        ("k,x\na,1\n", ["--array", "both=k,x"], "'k' is no column of numbers"),
        ("x,x\n1,2\n", [], "two columns named 'x'"),
        ("page,2015,2016\na,1,2\nb,3,4\n", [], "add --header or --no-header"),
    ],
    ids=range(7),
)
def test_a_table_that_cannot_be_stored_leaves_nothing(tmp_path, content, flags, cause):
    result = cli("import", "table", "-", "--to", tmp_path / "m", *flags, stdin=content, ok=False)
    assert cause in result.stderr
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("chosen", [{"keys": [12, "007"]}, {"indices": [2, 0]}])
def test_json_names_rows_by_key_or_by_index(server, chosen):
    body = {"values_table": {"table": "kennel", **chosen}}
    found = request(server, "/v1/models/pets/score", body).json
    assert_near(found["log_prob"], PETS.log_prob(KENNEL_ROWS[[2, 0]]), 1e-9)
    assert found["values_table"] == "kennel:1"


@pytest.mark.parametrize(
    "body",
    [
        {"values_table": "kennel"},
        {"values_table": {"table": "kennel", "indices": [0.5]}},
        {"values_table": {"table": "kennel", "indices": [-1]}},
        {"values_table": {"table": "kennel", "keys": [None]}},
        {"values_table": {"table": "kennel", "key": ["007"]}},
        {"values_table": {"table": "kennel", "keys": ["007"], "indices": [0]}},
        {"values_table": {"table": "kennel", "keys": ["007"]}, "values": [1, 0]},
    ],
)
def test_json_that_names_rows_unclearly_is_refused(server, body):
    assert request(server, "/v1/models/pets/score", body).status == 400

"""`probserve fit mixture`, from a user's file to a served model."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy import stats

from probserve_server.bundle.reading import Bundle
from probserve_server.fit.mixture.dataset import read_dataset
from probserve_server.fit.mixture.fitting import fit_mixture
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.models.kinds import read_spec
from tests.support.cases import assert_near
from tests.support.server import cli, finish, start_workers

CLEAN = "colour,size,mass\nred,1.5,10\nblue,,20.25\n,2.5,31\nred,4,\n"
CLEAN_CELLS = [[1.5, 10, 1], [np.nan, 20.25, 0], [2.5, 31, np.nan], [4, np.nan, 1]]


@pytest.fixture(scope="module")
def animals():
    random = np.random.default_rng(0)
    big = np.arange(301) % 2
    frame = pd.DataFrame(
        {
            "animal_id": random.permutation(10_000)[:301],
            "kind": np.where(big, "horse", random.choice(["cat", "dög"], 301)),
            "height": random.normal(30 + 120 * big, 5),
            "mass": random.normal(8 + 400 * big, 3),
        }
    )
    frame.loc[::7, "mass"] = frame.loc[::11, "kind"] = None
    return frame


@pytest.mark.slow
def test_a_fitted_file_is_served_with_its_names_and_labels(animals, staging, tmp_path, caplog):
    animals.to_csv(path := tmp_path / "animals.csv", index=False)
    flags = ("--components", "1-3", "--restarts", 1, "--plot", tmp_path / "fit.png")
    result = staging.make_model("animals", "fit", "mixture", path, *flags)
    assert "left out column animal_id, which looks like an id" in caplog.text
    chosen = next(line.split() for line in result.stdout.splitlines() if "chosen" in line)
    assert chosen[0] == "2"
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    scored = cli(
        "responsibilities", "animals", path, "--impute", "--server", staging.server.address
    )
    rows = list(csv.DictReader(io.StringIO(scored.stdout)))
    total = sum(float(row["log_prob"]) for row in rows)
    assert_near(total / animals.iloc[:, 1:].count().sum(), float(chosen[1]), 1e-5)
    assert {row["imputed_kind"] for row in rows[1::2]} == {"horse"}


@pytest.mark.slow
def test_a_model_of_a_file_without_a_header_scores_that_file(staging, tmp_path):
    (path := tmp_path / "rows").write_text("a,1\na,2\nb,6\n")
    flags = ("-k", 1, "--types", "plain", "--smoothing", 0, "--restarts", 1)
    staging.make_model("bare", "fit", "mixture", path, *flags)
    scored = cli("score", "bare", path, "--server", staging.server.address)
    wanted = stats.norm(3, np.std([1, 2, 6])).logpdf([1, 2, 6]) + np.log([2 / 3, 2 / 3, 1 / 3])
    rows = csv.DictReader(io.StringIO(scored.stdout))
    assert_near([float(row["log_prob"]) for row in rows], wanted, 1e-9)


@pytest.mark.slow
def test_two_workers_give_the_result_of_one(animals, tmp_path):
    """The table is too large for the host's pass, and so is each fold's rest."""
    noise = np.random.default_rng(0).normal(size=80 * len(animals))
    table = pd.concat([animals.iloc[:, 1:]] * 80).assign(noise=noise)
    table.to_parquet(path := tmp_path / "animals.parquet")
    command = ("fit", "mixture", path, "-k", 3, "--restarts", 2, "--max-steps", 20, "--to")
    workers = start_workers(2, *command, tmp_path / "two")
    alone = fit_mixture(table, 3, restarts=2, max_steps=20).save(tmp_path / "one")
    finish(*workers)
    assert [folder.name for folder in (tmp_path / "two").iterdir()] == ["1"]
    two, one = (read_spec(Bundle(folder)) for folder in (tmp_path / "two/1", alone))
    assert two.model_dump(exclude={"calibration"}) == one.model_dump(exclude={"calibration"})
    assert_near(two.calibration.complete.levels, one.calibration.complete.levels, 1e-8)
    for name, array in load_file(alone / "weights.safetensors").items():
        assert_near(load_file(tmp_path / "two/1/weights.safetensors")[name], array, 1e-9)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").replace(";;", ";n/a;").encode(),
        ("Café survey,,\n,,\n" + CLEAN.replace(",", " , ") + ",,\n").encode("cp1252"),
        ("Survey 2026\n\n" + CLEAN.replace("\n", ",\n")).encode(),
        pd.read_csv(io.StringIO(CLEAN)).to_csv().encode(),
        pd.read_csv(io.StringIO(CLEAN)).to_json(orient="records", lines=True).encode(),
        pd.read_csv(io.StringIO(CLEAN)).to_parquet(),
    ],
    ids=range(9),
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "table").write_bytes(content)
    data = read_dataset(tmp_path / "table", FitOptions())
    assert (data.columns, data.labels) == (("size", "mass", "colour"), {"colour": ("blue", "red")})
    assert_near(data.cells, CLEAN_CELLS, 0)


@pytest.mark.parametrize(
    ("content", "columns", "first"),
    [
        ("height\n1,72\n1,85\n", ("height",), [1.72]),
        ("x,y,tags\n1.5,2,a;b\n2.5,3,a;c\n", ("x", "y", "tags"), [1.5, 2, 0]),
        ("Survey 2024,\ncolour,size\nred,big\nred,small\n", ("colour", "size"), [0, 0]),
        ('x,note\n1.5,"two\nlines" \n2.5,z\n', ("x", "note"), [1.5, 0]),
    ],
)
def test_a_table_that_could_be_taken_for_another(tmp_path, content, columns, first):
    (tmp_path / "table").write_text(content)
    data = read_dataset(tmp_path / "table", FitOptions())
    assert (data.columns, len(data.cells), data.cells[0].tolist()) == (columns, 2, first)


@pytest.mark.parametrize(
    "content",
    [
        ",x,y\n7,1.5,2.5\n3,2.5,0.5\n7,4,1\n",
        "Unnamed: 0,x,y\n7,1.5,2.5\n3,2.5,0.5\n7,4,1\n",
        ",Unnamed: 0,x,y\n0,7,1.5,2.5\n1,3,2.5,0.5\n2,7,4,1\n",
        '"","x","y"\n"Fiat",1.5,2.5\n"Saab",2.5,0.5\n"Seat",4,1\n',
        '"x" "y"\n"7" 1.5 2.5\n"3" 2.5 0.5\n"12" 4 1\n',
        "x\ty\nFiat\t1.5\t2.5\nSaab\t2.5\t0.5\nSeat\t4\t1\n",
    ],
    ids=range(6),
)
def test_an_index_is_not_fitted(tmp_path, caplog, content):
    (tmp_path / "table").write_text(content)
    data = read_dataset(tmp_path / "table", FitOptions())
    assert (data.columns, data.cells.tolist()) == (("x", "y"), [[1.5, 2.5], [2.5, 0.5], [4, 1]])
    assert "looks like the rows' index; --columns keeps it" in caplog.text


@pytest.mark.parametrize(
    ("cells", "labels", "codes"),
    [
        (["2", "1.0", "1", "2.0000e+00", "\\N"], ("1", "2"), [1, 0, 0, 1, np.nan]),
        (["1", "1.000"], ("1", "1.000"), [0, 1]),
        (["1.1", "1.10", "01", "1"], ("01", "1", "1.1", "1.10"), [2, 3, 0, 1]),
        (["\u00e9", "e\u0301", "NULL"], ("\u00e9",), [0, 0, np.nan]),
    ],
)
def test_one_label_saved_in_two_ways_is_one(tmp_path, cells, labels, codes):
    (tmp_path / "table").write_text("x,kind\n" + "".join(f"0.5,{cell}\n" for cell in cells))
    data = read_dataset(tmp_path / "table", FitOptions(), ["kind"], categorical=["kind"])
    assert data.labels == {"kind": labels}
    assert_near(data.cells[:, 0], codes, 0)


def test_a_frame_with_odd_names_and_types():
    frame = pd.DataFrame({0: [1.5, 2], "xy": [1, "a"], "x": [0.5, 1], "y": [2.5, 1]})
    assert read_dataset(frame, FitOptions(), frame.columns, "xy").columns == ("0", "x", "y")
    assert read_dataset(frame, FitOptions(), ignore=[0]).labels == {"xy": ("1", "a")}


def test_choosing_columns(caplog):
    table = {"ID": [3, 1, 2], "floor": [10, 9, 10], "x": [0.5, 1, 2], "y": [1.0, 2.5, 4]}
    data = read_dataset(table, FitOptions(), ["y", "id", "Floor", "x"], ["x"], ["floor"])
    assert (data.columns, data.labels) == (("y", "ID", "floor"), {"floor": ("9", "10")})
    assert "column ID looks like an id" in caplog.text


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("x,y\n", [], "has no rows"),
        ("x,y\n1.5,2\n2,3\nn.a.,4\n", [], "line 4, column x is 'n.a.'; expected a number, as in"),
        ("x,y\n$1.50,2\n$2.00,3\n", [], "name it in --categorical"),
        ('x,y\n"1,250",2.5\n', [], "could mark decimals or thousands"),
        ("x,y\n1,inf\n2,3\n", [], "line 2, column y is 'inf'"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", [], "line 3 has 3 cells"),
        ("x,y\ncm,kg\n1,2\n3,4\n", [], "line 2"),
        ('x,y\n1,a\n2,"b\n3,c\n', [], "line 3: a quote opens and is not closed"),
        ("x\n5.1kg\n6.2kg\n", [], "line 2, column x is '5.1kg'"),
        ("2019,2020\n1.5,2.5\n3.5,0.5\n", [], "add --header or --no-header"),
        ("x,y\n1,2\n", ["--ignore", "z"], "no column 'z'"),
        ("x,y\n1,2\n", ["--plot", "fit.doc"], "expected a .png"),
        ("x,y\n1,2\n", ["--prior", "1"], "prior"),
        ("x,y\n1,2\n", ["-k", "3-1"], "or a range"),
        ("x,y\n1,2\n", ["--devices", "gpu:9"], "there is no device gpu:9"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, content, flags, cause):
    command = ("fit", "mixture", "-", "-k", 1, "--to", tmp_path / "m", *flags)
    assert cause in cli(*command, stdin=content, ok=False).stderr
    assert not (tmp_path / "m").exists()

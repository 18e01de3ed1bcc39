"""The commands that call a server, and `inspect`."""

import csv
import io
import itertools
import json

import numpy as np
import pandas as pd
import pytest

from probserve import Error
from tests.support import cases
from tests.support.cases import assert_near
from tests.support.server import cli
from tests.support.synthetic import MIXTURES, PETS

CLEAN = "weight,species\n3.5,cat\n,dog\n18.25,\n"
CLEAN_ROWS = np.array([[3.5, 0], [np.nan, 1], [18.25, np.nan]])


@pytest.fixture
def call(server):
    return lambda *arguments, **settings: cli(*arguments, "--server", server.address, **settings)


def column(result, name, convert=float):
    return [convert(row[name]) for row in csv.DictReader(io.StringIO(result.stdout))]


def test_scoring_text(call):
    case = cases.expected(cases.LM["two-layer-v1"])
    sentences = [s for s in case["sentences"] if s["text"].strip()]
    result = call("score", "two-layer-v1", stdin="\n".join(s["text"] for s in sentences))
    wanted = [s["logprobs"]["ema"] for s in sentences]
    assert_near(column(result, "log_prob"), list(map(sum, wanted)), 1e-4)
    assert_near(float(result.stderr.split()[1]), np.exp(-np.concatenate(wanted).mean()), 1e-4)


def test_a_row_of_separators_is_passed_over_with_a_note(call, caplog):
    assert len(column(call("score", "pets", stdin="1,0\n,\n2,1\n"), "log_prob")) == 2
    assert "passed over 1 empty rows, from line 2" in caplog.text


def test_text_never_becomes_a_formula(call):
    assert column(call("score", "lm", stdin="=1+1\n"), "text", str) == ["'=1+1"]


def test_the_reading_flags_reach_every_command(call, tmp_path):
    (path := tmp_path / "pets").write_bytes("weight:species\n3.5:cat\n-9:dog\n".encode("cp500"))
    flags = (path, "--encoding", "cp500", "--separator", ":", "--missing", "-9", "--header")
    for command in ("score", "responsibilities"):
        scores = column(call(command, "pets", *flags), "log_prob")
        assert_near(scores, PETS.log_prob(CLEAN_ROWS[:2]), 1e-9)
    first, second = column(call("sample", "pets", *flags), "weight")
    assert first == 3.5
    assert second > 0


def test_sentence_marks_in_text_to_score_are_pointed_out(call):
    result = call("score", "lm", stdin="And <unk>\n<s> And God </s>\n")
    assert column(result, "unknown") == [1, 2]
    assert "line 2 has a sentence mark" in result.stderr


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        ("pets", {"WEIGHT": [3.5, 18.25], " Species": ["Cat", "dog "]}),
        ("pets", {"Weight": [0, 0], "weight": [3.5, 18.25], "species": ["0", "DOG"]}),
        ("classes", {"weight": [3.5, 18.25], "Class": ["1.0", "02"]}),
        ("classes", {"weight": [3.5, 18.25], "CLASS": [1.0, 2]}),
    ],
)
def test_a_client_and_a_file_match_names_by_one_rule(call, client, model, columns):
    wanted = PETS.log_prob(np.array([[3.5, 0], [18.25, 1]]))
    assert_near(client.score(model, columns).log_prob, wanted, 1e-9)
    from_file = call("score", model, stdin=pd.DataFrame(columns).to_csv(index=False))
    assert_near(column(from_file, "log_prob"), wanted, 1e-9)


def test_two_spellings_of_one_column_are_refused_both_ways(call, client):
    columns = {"Weight": [3.5], "WEIGHT": [4.5], "species": ["cat"]}
    with pytest.raises(Error, match="'weight' comes twice"):
        client.score("pets", columns)
    refused = call("score", "pets", stdin=pd.DataFrame(columns).to_csv(index=False), ok=False)
    assert "two columns named 'weight'" in refused.stderr


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        b"weight;species\n3,5;cat\nNA;dog\n18,25;n/a\n",
        "Pets of the café\n\nid, Species ,WEIGHT\n1,cat,3.5\n,,\n2,dog,null\n3,?,18.25\n".encode(
            "cp1252"
        ),
        b"3.5,0\nnan,1\n18.25,nan\n",
        b'{"species": "cat", "weight": 3.5}\n{"weight": null, "species": 1}\n'
        b'{"weight": 18.25, "species": null}\n',
        b'[3.5, "cat"]\n[null, 1]\n[18.25, null]\n',
        b"weight,species\n+3.5,CAT\n?,Dog\n1825e-2,\n",
        pd.read_csv(io.StringIO(CLEAN), dtype={"species": "category"}).assign(n=1).to_parquet(),
    ],
    ids=itertools.count(),
)
def test_a_table_as_people_save_it(call, tmp_path, content):
    (tmp_path / "pets").write_bytes(content)
    assert_near(
        column(call("score", "pets", tmp_path / "pets"), "log_prob"),
        PETS.log_prob(CLEAN_ROWS),
        1e-9,
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no rows"),
        ("weight,species\ninf,inf\n1,0\n", "line 2, column weight is 'inf'"),
        ("1,0\nweight,species\n2,1\n", "line 1 has data above the header"),
        ("weight\n1\n", "has no column 'species'; it has weight"),
        ("weight,species\n-,-\n1,cat\n", "line 2 could be a row of units"),
        ('// pets\n{"weight": 1, "species": 0}\n', "line 1, character 1 is not valid JSON"),
        ("weight,kind\n1,cat\n", "has no column 'species'; it has weight"),
        ("weight,species\n1,cat\nheavy,dog\n", "line 3, column weight is 'heavy'"),
        ("weight,species\n1,emu\n", "line 2, column species is 'emu'; expected one of cat"),
        ("weight,species\n1,cat\n2,dog,3\n", "line 3 has 3 cells"),
        ("weight;species\n1,234;cat\n", "could mark decimals or thousands"),
        ("weight,species\n\n1,0\n2,7\n", "line 4, column species is '7'; expected one of cat"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_line(call, content, cause):
    assert cause in call("score", "pets", stdin=content, ok=False).stderr


def test_a_large_npy_keeps_its_order(call, tmp_path):
    rows = MIXTURES["full"].rows(20)
    np.save(tmp_path / "rows.npy", np.tile(rows, (300, 1)))
    result = call("score", "mix-full", tmp_path / "rows.npy")
    assert_near(column(result, "log_prob"), np.tile(MIXTURES["full"].log_prob(rows), 300), 1e-9)


def test_scoring_a_policy_from_one_file_or_two(call, tmp_path):
    case = cases.expected(cases.POLICY["tf1-gaussian"])
    for name in ("observations", "actions"):
        np.savetxt(tmp_path / name, case[name])
    np.savetxt(tmp_path / "both", np.hstack([case["observations"], case["actions"]]), delimiter=",")
    for arguments in (
        [tmp_path / "both"],
        [tmp_path / "actions", "--given", tmp_path / "observations"],
    ):
        assert_near(
            column(call("score", "tf1-gaussian", *arguments), "log_prob"),
            -np.array(case["neg_logp"]),
            1e-4,
        )
    short = call(
        "score", "tf1-gaussian", "--given", tmp_path / "observations", stdin="0,0,0\n", ok=False
    )
    assert "has more rows" in short.stderr


def test_responsibilities_with_imputation(call):
    result = call("responsibilities", "pets", "--impute", "--format", "jsonl", stdin=CLEAN)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["imputed_species"] for row in rows] == ["cat", "dog", "dog"]
    assert_near(
        [row["p_1"] for row in rows], [PETS.given(row).weights[1] for row in CLEAN_ROWS], 1e-9
    )


def test_samples_in_many_calls_are_those_of_one(call, client):
    result = call("sample", "mix-one-column", "-", "-n", 20_000, "--seed", 3, stdin="NA\nNA\n")
    whole = client.sample("mix-one-column", [np.nan] * 2, n=20_000, seed=3)
    assert_near(column(result, "value_0"), whole.values[:, 0], 1e-9)


def test_sampling_text_and_actions(call, client):
    text = call("sample", "lm", "--prompt", "And God", "--seed", 1, "--format", "table").stdout
    assert client.sample("lm", "And God", seed=1).values[0] in text
    actions = column(call("sample", "policy", "-", "-n", 9, "--seed", 1, stdin="0 0 0 0"), "action")
    assert actions == client.sample("policy", [0] * 4, n=9, seed=1).actions.tolist()


def test_models(call, repository):
    assert column(call("models"), "model", str) == sorted(
        path.name for path in repository.iterdir()
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score", "\udcff"], "cannot be encoded"),
        (["score", "nope"], "no model 'nope'"),
        (["score", "lm", "absent.txt"], "cannot read absent.txt"),
        (["score", "iris", "--separator", "::"], "expected one ASCII character"),
        (["score", "lm", "--header"], "only --encoding applies"),
        (["responsibilities", "lm"], "only a mixture"),
        (["sample", "policy"], "needs observations"),
        (["sample", "iris", "--temperature", "2"], "no such option"),
    ],
)
def test_a_mistake_gives_one_message(call, arguments, cause):
    assert cause in call(*arguments, ok=False).stderr


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        (cases.LM["two-layer-v1"], "2,000 words, embedding 32, LSTM 56-32, LSTM 56-32"),
        (cases.POLICY["tf1-categorical"], "dense,dense_1,dense_2  (4-32-32-3)"),
        (cases.MIXTURE["product"] / "result.json", "3 Gaussian columns, full and 3 categorical"),
    ],
)
def test_inspecting_a_source(path, shown):
    assert shown in cli("inspect", path).output


def test_numeric_labels_in_a_file(call):
    result = call("score", "classes", stdin="weight,class\n4,1\n4,1.0\n")
    assert_near(column(result, "log_prob"), PETS.log_prob(np.array([[4.0, 0]] * 2)), 1e-9)
    assert "expected one of 1, 2, 3" in call("score", "classes", stdin="4,0\n", ok=False).stderr


def test_an_npy_holds_codes_even_if_the_labels_are_numbers(call, tmp_path):
    np.save(tmp_path / "rows.npy", rows := np.array([[4.0, 0], [4.0, 1]]))
    result = call("score", "classes", tmp_path / "rows.npy")
    assert_near(column(result, "log_prob"), PETS.log_prob(rows), 1e-9)


def test_contexts_pair_line_by_line_in_batches_that_fit(call, client, tmp_path):
    contexts = ["", *["the " * 400] * 300]
    (tmp_path / "given").write_text("\n".join(contexts))
    result = call("score", "lm", "--given", tmp_path / "given", stdin="And\n" * 301)
    wanted = client.score("lm", ["And"] * 2, contexts[:2]).log_prob
    assert_near(column(result, "log_prob"), wanted.repeat([1, 300]), 1e-4)


def test_a_bad_condition_is_blamed_on_its_own_file(call, tmp_path):
    (tmp_path / "seen").write_text("0,0,0,0\nNA,0,0,0\n")
    result = call("score", "policy", "--given", tmp_path / "seen", stdin="action\n0\n1\n", ok=False)
    assert "seen: given: line 2, column 1 is nan" in result.stderr


def test_a_file_to_condition_on_may_have_only_some_columns(call):
    assert column(call("sample", "pets", "-", stdin="species\ncat\ndog\n"), "species", str) == [
        "cat",
        "dog",
    ]

"""`score` and `sample` on text: whitespace, tokens, stops, and the warning about unknown words."""

import csv
import io
import json
import re

import numpy as np
import pytest

from tests.support import cases
from tests.support.cases import assert_near
from tests.support.server import cli

GIBBERISH, VERSE = "qzx vvk wpt jjr", "And God saw the light , that it was good ."


@pytest.fixture
def call(server):
    return lambda *arguments, **settings: cli(*arguments, "--server", server.address, **settings)


@pytest.fixture
def records(call):
    def run(*arguments, **settings):
        printed = call(*arguments, "--format", "jsonl", **settings).stdout
        return [json.loads(line) for line in printed.split("\n")[:-1]]

    return run


def test_released_columns_keep_their_places_and_a_table_shows_the_unknown_beside_perplexity(call):
    header = call("score", "lm", stdin=VERSE).stdout.splitlines()[0]
    assert header.startswith("log_prob,tokens,unknown,perplexity,text,unknown_share,")
    table = call("score", "lm", "--format", "table", stdin=VERSE).stdout
    assert table.split()[3:6] == ["perplexity", "unknown_share", "known_perplexity"]
    for flags, more in (((), ""), (("--stop", "."), ",stopped")):
        header = call("sample", "lm", "--max-tokens", 1, *flags).stdout.splitlines()[0]
        assert header == f"log_prob,sampling_log_prob,finished,text{more}"


@pytest.mark.parametrize("flags", [(), ("--no-end",)])
def test_the_corpus_perplexity_comes_with_that_of_the_known_words(call, client, flags):
    lines = [VERSE, GIBBERISH]
    note = call("score", "lm", *flags, stdin="\n".join(lines)).stderr
    scored = client.score("lm", lines, end=not flags)
    known = np.concatenate(scored.token_log_probs)[~np.concatenate(scored.unknown)]
    share, perplexity = re.search(r"; (\S+)% of words unknown, and perplexity (\S+)", note).groups()
    assert share == f"{100 * 4 / 15:.1f}"
    assert_near(float(perplexity), np.exp(-known.mean()), 1e-5)
    assert "Warning: 27% of the words are unknown" in note


@pytest.mark.parametrize(
    ("lines", "words"),
    [([VERSE] * 9 + [GIBBERISH], "line 10 has mostly unknown"), ([GIBBERISH], "every word is")],
)
def test_gibberish_is_pointed_out_and_a_verse_is_not(call, lines, words):
    assert words in call("score", "lm", stdin="\n".join(lines)).stderr
    assert "Warning" not in call("score", "lm", stdin=VERSE).stderr


def test_a_transformer_gets_each_line_with_its_whitespace(call, records, tmp_path):
    pairs = cases.expected(cases.TRANSFORMERS["gpt2"])["pairs"]
    pairs = [pair for pair in pairs if "\n" not in pair["given"] + pair["value"]]
    for field in ("given", "value"):
        (tmp_path / field).write_bytes("".join(f"{pair[field]}\r\n" for pair in pairs).encode())
    found = records("score", "gpt2", tmp_path / "value", "--given", tmp_path / "given", "--no-end")
    assert [record["text"] for record in found] == [pair["value"] for pair in pairs]
    assert_near([r["log_prob"] for r in found], [sum(pair["logprobs"]) for pair in pairs], 1e-4)
    note = call("score", "gpt2", stdin="<s> a \n \n").stderr
    assert re.fullmatch(r"perplexity \S+ over \d+ tokens\n", note)


def test_a_line_beyond_the_context_names_the_flag_that_scores_it(call, records, client):
    line = "x y " * 80
    assert re.search(
        r"line 2 .* --stride", call("score", "gpt2", stdin=f"a\n{line}", ok=False).stderr
    )
    (found,) = records("score", "gpt2", "--stride", 100, stdin=line)
    assert_near([found["log_prob"]], client.score("gpt2", line, stride=100).log_prob, 1e-5)


def test_top_logprobs_gives_a_record_for_each_token(call, records, client):
    wanted = client.score("lm", ["And God", "Amen"], top_logprobs=2)
    found = records("score", "lm", "--top-logprobs", 2, stdin="And God\n\nAmen")
    tokens = [(1, "And"), (1, "God"), (1, "<S>"), (3, "Amen"), (3, "<S>")]
    assert [(record["line"], record["token"]) for record in found] == tokens
    assert [[r["top_1"], r["top_2"]] for r in found[3:]] == wanted.top_tokens[1]
    assert_near([r["top_2_log_prob"] for r in found[3:]], wanted.top_log_probs[1][:, 1], 1e-5)
    flags = ("-", "-n", 2, "--max-tokens", 1, "--top-logprobs", 0)
    assert [r["draw"] for r in records("sample", "lm", *flags, stdin="a\nb")] == [1, 2, 3, 4]
    assert "no such option" in call("sample", "iris", "--top-logprobs", 0, ok=False).stderr


def test_a_stop_may_be_an_escape_and_drawn_control_characters_stay_inert(call, records):
    flags = ("sample", "gpt2", "-n", 12, "--max-tokens", 48, "--seed", 1, "--temperature", 9)
    whole = [record["text"] for record in records(*flags)]
    cut = records(*flags, "--stop", r"\n", "--stop", "\\\\")
    assert [record["text"] for record in cut] == [re.split(r"[\n\\]", text)[0] for text in whole]
    assert any("\n" in text for text in whole)
    printed = call(*flags).stdout
    assert not re.search("[\x00-\x08\x0b-\x1f]", printed)
    assert len(printed.splitlines()) == len(list(csv.reader(io.StringIO(printed)))) == 13

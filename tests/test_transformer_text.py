"""Text in and out of a Transformer, through the server, against the `tokenizers` library."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tokenizers import Tokenizer

from probserve import Error
from tests.support import cases
from tests.support.http import HttpClient

both = pytest.mark.parametrize("name", ["gpt2", "llama"])


@cache
def library(name):
    return Tokenizer.from_file(str(cases.TRANSFORMERS[name] / "tokenizer.json"))


def encode(name, text):
    return library(name).encode(text, add_special_tokens=False).ids


def continuation(name, prompt, ids):
    whole, before = (
        library(name).decode([*encode(name, prompt), *own], False) for own in (ids, [])
    )
    return whole.removeprefix(before)


@both
def test_trailing_whitespace_of_given_is_the_value_s(client, name):
    moved, wanted = (
        client.score(name, value, given, end=False)
        for given, value in (("The house was \n ", "green."), ("The house was", " \n green."))
    )
    whole = encode(name, "The house was \n green.")
    assert moved.token_ids[0].tolist() == whole[len(encode(name, "The house was")) :]
    assert_allclose([moved.log_prob, moved.bits_per_byte], [wanted.log_prob, wanted.bits_per_byte])


@both
def test_a_value_whose_token_spans_the_join_is_encoded_apart(client, name):
    given = encode(name, "The riv")
    assert encode(name, "The river")[: len(given)] != given
    by_text = client.score(name, ["er", " was"], "The riv", end=False)
    assert [continuation(name, "The riv", ids) for ids in by_text.token_ids] == ["er", " was"]
    assert_allclose(client.score(name, "er", [given], end=False).log_prob, by_text.log_prob[0])
    by_ids = client.score(name, [row.tolist() for row in by_text.token_ids], [given], end=False)
    assert_allclose(by_text.log_prob, by_ids.log_prob, atol=1e-4)


@both
@pytest.mark.parametrize("given", ["", "  "])
def test_a_given_without_tokens_is_the_start_token(client, name, given):
    scores = client.score(name, "a market", given), client.score(name, given + "a market")
    assert_allclose(*(score.token_log_probs[0] for score in scores), atol=1e-4)


@both
def test_a_prompt_keeps_its_trailing_whitespace_for_draws_and_for_their_ids(client, name):
    drawn = client.sample(name, "The house\n", n=4, max_tokens=5, seed=0)
    assert drawn.given_tokens.tolist() == [len(encode(name, "The house\n"))] * 4
    scored = client.score(name, [row.tolist() for row in drawn.token_ids], "The house\n", end=False)
    assert_allclose(scored.log_prob, drawn.log_prob, atol=1e-4)


@both
def test_tokens_join_to_the_text_and_a_character_goes_to_the_token_that_ends_it(client, name):
    text = "naïve 日本語\n🙂 café " + "語" * 30
    result = client.score(name, [text, " under"], ["", "The house was"])
    assert ["".join(row[:-1]) for row in result.tokens] == [text, " under"]
    place = result.tokens[0].index("本")
    assert list(result.tokens[0][place - 3 : place + 1]) == ["日", "", "", "本"]
    assert result.tokens[0][-1] == {"gpt2": "<|endoftext|>", "llama": "</s>"}[name]


@both
def test_streamed_text_is_the_library_s_even_for_bytes_that_are_no_text(client, name):
    call = {"given": "The house was", "n": 150, "max_tokens": 14, "seed": 3, "temperature": 4}
    whole, tokens = client.sample(name, **call), list(client.stream_sample(name, **call))
    assert any(ord(c) > 127 and c != "\ufffd" for text in whole.values for c in text)
    assert any(text.endswith("\ufffd") for text in np.array(whole.values, object)[whole.finished])
    assert any(text.startswith(" ") for text in whole.values)
    for row, (text, ids) in enumerate(zip(whole.values, whole.token_ids, strict=True)):
        own = [token for token in tokens if token.row == row]
        assert [token.token_id for token in own] == ids.tolist()
        assert "".join(token.text for token in own if not token.finished) == text
        assert text == continuation(name, call["given"], ids[: len(ids) - whole.finished[row]])


@pytest.mark.parametrize("name", ["gpt2", "llama", "lm"])
def test_a_stop_ends_the_draw_and_is_left_out_of_its_text(client, name):
    call = {"given": "And the", "n": 24, "max_tokens": 20, "seed": 4}
    free = client.sample(name, **call)
    long = [text for text in free.values if len(text) > 16]
    stops = [text[5 + row : 8 + 2 * row] for row, text in enumerate(long[:5])]
    stops = [stop for stop in stops if "\ufffd" not in stop] + ["e"]
    whole = client.sample(name, **call, stop=stops)
    tokens = list(client.stream_sample(name, **call, stop=stops))
    separator = " " if name == "lm" else ""
    assert whole.stopped.any()
    for row, ids in enumerate(whole.token_ids):
        assert ids.tolist() == free.token_ids[row][: len(ids)].tolist()
        assert_allclose(whole.log_prob[row], free.token_log_probs[row][: len(ids)].sum(), atol=1e-4)
        text = separator.join(whole.tokens[row][: len(ids) - whole.finished[row]])
        found = [text.index(stop) for stop in stops if stop in text]
        assert whole.stopped[row] == bool(found)
        assert whole.values[row] == text[: min(found, default=None)].removesuffix(separator)
        assert not any(stop in separator.join(whole.tokens[row][:-1]) for stop in stops)
        own = [token for token in tokens if token.row == row]
        assert [token.stopped for token in own] == [False] * (len(ids) - 1) + [bool(found)]
        assert separator.join(t.text for t in own if t.text and not t.finished) == whole.values[row]


def test_many_rows_are_tokenised_over_several_steps_and_counted_as_one_request(client):
    def counted():
        return client.stats().counts["gpt2", "score"]

    texts = [f"{'the river ' * 8}{row % 7}" for row in range(900)]
    client.score("gpt2", "a")
    before = counted()
    result = client.score("gpt2", texts, "The house was ", end=False)
    with pytest.raises(Error, match="context is 256"):
        client.score("gpt2", "the river " * 300)
    assert counted() == before + 1
    assert ["".join(row) for row in result.tokens] == [f" {text}" for text in texts]
    assert_allclose(result.log_prob, np.resize(result.log_prob[:7], 900), atol=1e-4)


@pytest.mark.parametrize("given", ["a" + " " * 20_000, "the cat " * 2500], ids=["spaces", "words"])
def test_one_given_counts_for_each_value_that_it_is_tokenised_with(server, given):
    with pytest.raises(Error, match="--max-call-rows"):
        HttpClient(server).score("gpt2", ["b"] * 2500, given)


@pytest.mark.parametrize(
    ("name", "method", "options", "message"),
    [
        ("gpt2", "score", {"stride": 0}, "stride: got 0; expected 1 to 256"),
        ("gpt2", "score", {"stride": 257}, "stride: got 257; expected 1 to 256"),
        ("lm", "score", {"stride": 4}, "stride: model 'lm' has no such option"),
        ("gpt2", "score", {"top_logprobs": 257}, "top_logprobs: got 257; expected 0 to 256"),
        ("lm", "sample", {"top_logprobs": -1}, "top_logprobs: got -1"),
        ("gpt2", "sample", {"stop": [""]}, "stop: got a string of 0 characters"),
        ("lm", "sample", {"stop": list("abcdefghijklmnopq")}, "stop: got 17 strings"),
        ("gpt2", "score", {"given": ["a", "b"]}, "given: got 2 rows for 3 of values"),
        ("gpt2", "score", {"given": [[371]]}, "given: row 0, token 0 is 371"),
    ],
)
def test_a_bad_option_is_refused_by_name(client, name, method, options, message):
    with pytest.raises(Error, match=message):
        getattr(client, method)(name, ["a", "b", "c"], **options)

"""The language model's options and edges, against a float64 NumPy model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from probserve_server import load
from probserve_server.models.lm.lstm.decoder import LstmDecoder
from tests.support.synthetic import SMALL_LM, WIDE_LM


def assert_scores(result, key, rows, given, ends):
    for got, ids, context, end in zip(result.token_log_probs, rows, given, ends, strict=True):
        wanted = key.log_probs([*ids, *[key.boundary] * end], context)
        assert_allclose(got, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shared_context", [False, True])
def test_rows_that_share_prefixes_across_steps(client, seed, shared_context):
    rng = np.random.default_rng(seed)
    stems = [rng.integers(0, 2500, 400).tolist() for _ in range(3)]
    rows = [
        stems[rng.integers(3)][: rng.integers(400) // (1 + i % 7)]
        + rng.integers(6, 9, i % 4).tolist()
        for i in range(20)
    ]
    given = [stems[0][:30] if shared_context else stems[0][: rng.integers(3)] for _ in rows]
    ends = rng.random(len(rows)) < 0.7
    result = client.score("small-lm", rows, given[:1] if shared_context else given, end=ends)
    assert_scores(result, SMALL_LM, rows, given, ends.tolist())


def test_a_shared_prefix_is_computed_once(server, client):
    def prefixes_read():
        return server.metric("probserve_batch_rows_sum", model="small-lm", method="score")

    before = prefixes_read()
    client.score("small-lm", [[*range(100, 700), last] for last in range(50)])
    assert prefixes_read() - before == 1 + 600 + 50


def test_a_prompt_is_read_once_however_many_draws_follow_it(repository, monkeypatch):
    prompts, read, tokens = [[5] * 700, [6] * 30], LstmDecoder.read, []
    with load(repository / "small-lm") as model:
        monkeypatch.setattr(LstmDecoder, "read", lambda d, p: tokens.extend(p.tokens) or read(d, p))
        drawn = model.sample(prompts, n=300, max_tokens=1, seed=0)
    assert len(tokens) == 701 + 31
    for row, prompt in enumerate(prompts):
        own = slice(300 * row, 300 * row + 300)
        wanted = SMALL_LM.distributions(prompt)[-1][np.concatenate(drawn.token_ids[own])]
        assert_allclose(drawn.log_prob[own], wanted, rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 40])
def test_the_likeliest_words_across_chunks(client, rows):
    wanted = WIDE_LM.distributions([3])[-1]
    best = np.argsort(-wanted)[:rows]
    given = [[3], *([4 + row] for row in range(rows - 1))]
    scored = client.score("wide-lm", [best[:1]] * rows, given, end=False, top_logprobs=rows)
    drawn = client.sample("wide-lm", given, max_tokens=1, temperature=9, top_logprobs=rows)
    for result in (scored, drawn):
        assert result.top_token_ids[0].tolist() == [best.tolist()]
        assert list(result.top_tokens[0][0]) == [WIDE_LM.words[word] for word in best]
        assert_allclose(result.top_log_probs[0][0], wanted[best], rtol=0, atol=1e-4)
    is_best = [WIDE_LM.distributions(ids)[-1].argmax() == best[0] for ids in given]
    assert scored.is_greedy.tolist() == is_best


def test_unknown_words_are_set_apart_from_the_perplexity(client):
    texts = ["w3 zzz w4 zé", "zzz", "w3", ""]
    result, unknown = client.score("small-lm", texts), SMALL_LM.words.index("<UNK>")
    known = [SMALL_LM.words.index(word) for word in ("w3", "w4")]
    wanted = SMALL_LM.log_probs([known[0], unknown, known[1], unknown, SMALL_LM.boundary], [])
    assert list(result.tokens[0]) == ["w3", "<UNK>", "w4", "<UNK>", "<S>"]
    assert_allclose(result.unknown_share, [0.5, 1, 0, np.nan])
    perplexities = [np.exp(-wanted[::2].mean()), np.nan, *result.perplexity[2:]]
    assert_allclose(result.known_perplexity, perplexities, rtol=1e-4)
    assert_allclose(result.bits_per_byte[[0, 3]], [-wanted.sum() / np.log(2) / 13, np.nan], 1e-4)


def test_every_chunk_of_a_large_vocabulary(client):
    wanted = WIDE_LM.distributions([3])[-1]
    result = client.score("wide-lm", np.arange(len(wanted))[:, None], given="w3", end=False)
    assert_allclose(result.log_prob, wanted, rtol=0, atol=1e-4)


def test_a_context_longer_than_a_step(client):
    context = np.random.default_rng(0).integers(0, 2500, 1300).tolist()
    assert_scores(client.score("small-lm", [[4]], given=[context]), SMALL_LM, [[4]], [context], [1])
    drawn = client.sample("small-lm", [context, [5]], greedy=True, max_tokens=1)
    best = [SMALL_LM.distributions(ids)[-1].argmax() for ids in (context, [5])]
    assert np.concatenate(drawn.token_ids).tolist() == best


@pytest.mark.parametrize("texts", [[""], ["", ""], ["w1", " "]])
def test_no_tokens_score_zero_with_no_perplexity(client, texts):
    result = client.score("small-lm", texts, given="w2", end=False)
    assert (result.log_prob[-1], len(result.token_ids[-1])) == (0, 0)
    assert np.isnan(result.perplexity[-1])


def test_a_sample_stops_at_the_boundary_or_at_max_tokens(client):
    result = client.sample("small-lm", n=300, max_tokens=5, seed=1)
    assert 0 < result.finished.sum() < 300
    for text, ids, finished in zip(result.values, result.token_ids, result.finished, strict=True):
        assert [SMALL_LM.words[i] for i in ids] == text.split() + ["<S>"] * int(finished)
        assert "<S>" not in text
        assert len(ids) <= 5 if finished else len(ids) == 5


@pytest.mark.parametrize(
    "options",
    [{"top_k": 1}, {"top_p": 1e-300}, {"temperature": 1e-300}, {"top_k": 1, "temperature": 1e300}],
)
def test_the_limits_of_each_option_are_greedy(client, options):
    greedy = client.sample("lm", "And the", greedy=True, max_tokens=8)
    result = client.sample("lm", "And the", max_tokens=8, **options)
    assert result.values == greedy.values
    assert_allclose(result.sampling_log_prob, 0, atol=1e-6)


def test_a_huge_temperature_is_uniform_over_real_words(client):
    result = client.sample("small-lm", n=2000, max_tokens=1, temperature=1e300, seed=0)
    assert np.concatenate(result.token_ids).max() < 2500
    assert_allclose(result.sampling_log_prob, -np.log(2500), atol=1e-5)


def test_streamed_tokens_are_the_sample(client):
    call = {"given": ["And God said", "In the"], "n": 2, "seed": 5, "temperature": 0.9}
    whole = client.sample("lm", **call)
    tokens = list(client.stream_sample("lm", **call))
    assert {(token.version, token.seed) for token in tokens} == {(1, 5)}
    for row, text in enumerate(whole.values):
        own = [token for token in tokens if token.row == row]
        assert [token.token_id for token in own] == whole.token_ids[row].tolist()
        assert " ".join(token.text for token in own if not token.finished) == text
        assert_allclose([token.log_prob for token in own], whole.token_log_probs[row], atol=1e-4)
        assert_allclose(
            sum(t.sampling_log_prob for t in own), whole.sampling_log_prob[row], atol=1e-3
        )

"""Served results against those of the programs that trained the models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import cases
from tests.support.cases import assert_near
from tests.support.serving import deploy

LM_WEIGHTS = [
    (name, w) for name, folder in cases.LM.items() for w in cases.expected(folder)["weights"]
]
WITH_GAPS = [name for name, folder in cases.MIXTURE.items() if "missing" in cases.expected(folder)]


@pytest.fixture(scope="module")
def client(reference_models):
    with deploy(reference_models) as running:
        yield running.client


@pytest.fixture(params=LM_WEIGHTS, ids="-".join)
def lm(request):
    name, weights = request.param
    case = cases.expected(cases.LM[name])
    return name if weights == case["default_weights"] else f"{name}-raw", case, weights


def test_lm_sentences(client, lm):
    model, case, weights = lm
    sentences = case["sentences"]
    by_text = client.score(model, [s["text"] for s in sentences])
    by_ids = client.score(model, [s["ids"][1:-1] for s in sentences])
    for result in (by_text, by_ids):
        for row, sentence in enumerate(sentences):
            wanted = np.array(sentence["logprobs"][weights])
            assert_array_equal(result.token_ids[row], sentence["ids"][1:])
            assert_array_equal(result.unknown[row], np.equal(sentence["ids"][1:], case["unk_id"]))
            assert_allclose(result.token_log_probs[row], wanted, rtol=0, atol=1e-4)
            assert_near(result.log_prob[row], wanted.sum(), 1e-4)
            assert_near(result.perplexity[row], np.exp(-wanted.mean()), 1e-4)


def test_lm_state_is_carried_through_given(client, lm):
    model, case, weights = lm
    stream = case["stream"]
    sentences = stream["sentences"]
    given = ["".join(f"{text} <S> " for text in sentences[:row]) for row in range(len(sentences))]
    carried = client.score(model, sentences, given=given)
    joined = client.score(model, " <S> ".join(sentences))
    for result in (carried, joined):
        assert_array_equal(np.concatenate(result.token_ids), stream["ids"][1:])
        assert_allclose(
            np.concatenate(result.token_log_probs), stream["logprobs"][weights], rtol=0, atol=1e-4
        )
    assert_near(np.log(joined.perplexity[0]), stream["log_perplexity"][weights], 1e-4)


def test_lm_next_token(client, lm):
    model, case, weights = lm
    for entry in case["next_token"]:
        top = entry["top"][weights]
        scored = client.score(model, [[i] for i in top["ids"]], given=entry["prefix"], end=False)
        assert_allclose(scored.log_prob, top["logprobs"], rtol=0, atol=1e-4)
        best = client.sample(model, entry["prefix"], greedy=True, max_tokens=1)
        assert best.token_ids[0].tolist() == top["ids"][:1]
        drawn = client.sample(
            model, entry["prefix"], n=500, top_k=10, temperature=50, max_tokens=1, seed=1
        )
        assert set(np.concatenate(drawn.token_ids)) == set(top["ids"])


def test_lm_says_which_weights_it_serves(client, lm):
    model, case, weights = lm
    origin = client.model(model).versions[0].provenance
    assert (origin.weights, origin.step) == (weights, case["global_step"])
    assert len(origin.averaged) == (3 * case["hparams"]["num_layers"] if weights == "ema" else 0)


@pytest.mark.parametrize("name", cases.TRANSFORMERS)
def test_transformer(client, name):
    cases.assert_transformer_matches(client, name, cases.expected(cases.TRANSFORMERS[name]), 1e-4)


@pytest.mark.parametrize("name", cases.MIXTURE)
def test_mixture(client, name):
    case = cases.expected(cases.MIXTURE[name])
    query = case["query"]
    rows = np.hstack(query["blocks"])
    assert_near(client.score(name, rows).log_prob, query["log_density"], 1e-9)
    result = client.responsibilities(name, rows)
    assert_near(result.log_prob, query["log_density"], 1e-9)
    assert_near(result.responsibilities, query["responsibilities"], 1e-9)
    assert_array_equal(result.component, np.argmax(query["responsibilities"], axis=1))
    # One gap sends the same rows down the path for incomplete data.
    mixed = client.responsibilities(name, np.vstack([rows, np.full(rows.shape[1], np.nan)]))
    assert_near(mixed.log_prob, [*query["log_density"], 0], 1e-9)
    assert_near(mixed.responsibilities[:-1], query["responsibilities"], 1e-9)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("full-iris", "full"),
        ("diagonal-prior", "diagonal"),
        ("isotropic", "isotropic"),
        ("sparse-prior-wine", "low-rank (rank 3)"),
    ],
)
def test_mixture_is_served_in_its_trained_form(client, name, form):
    assert client.model(name).versions[0].summary.endswith(form)


@pytest.mark.parametrize("name", WITH_GAPS)
def test_mixture_with_missing_cells(client, name):
    case = cases.expected(cases.MIXTURE[name])["missing"]
    assert_near(client.score(name, case["rows"]).log_prob, case["log_density"], 1e-9)
    result = client.responsibilities(name, case["rows"], impute=True)
    assert_near(result.log_prob, case["log_density"], 1e-9)
    assert_near(result.responsibilities, case["responsibilities"], 1e-9)
    assert_near(result.imputed, case["conditional_mean"], 1e-9)


@pytest.mark.parametrize("name", cases.POLICY)
def test_policy(client, name):
    cases.assert_policy_matches(client, name, cases.expected(cases.POLICY[name]))

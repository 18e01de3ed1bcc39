"""Seeded statistical tests of every sampler, against SciPy."""

from functools import reduce

import numpy as np
import pytest
from scipy import integrate, special, stats

from tests.support import cases, synthetic
from tests.support.cases import assert_near
from tests.support.synthetic_policies import AGENTS, HIGH, LOW

SIGNIFICANCE = 1e-3


def assert_frequencies(draws, probabilities):
    """A chi-squared test, with rare outcomes pooled in runs so that each expects ten draws."""
    counts = np.bincount(np.asarray(draws, int), minlength=len(probabilities))
    assert not counts[probabilities == 0].any()
    wanted = probabilities * len(draws)
    order = np.argsort(-wanted)
    bins = np.minimum((wanted[order].cumsum() - wanted[order]) // 10, len(draws) // 10 - 2).astype(
        int
    )
    seen, wanted = (np.bincount(bins, array[order]) for array in (counts, wanted))
    assert stats.chisquare(seen[wanted > 0], wanted[wanted > 0]).pvalue > SIGNIFICANCE


def truncated(log_probs, temperature=1.0, top_k=None, top_p=1.0):
    """The textbook definition, by sorting."""
    order = np.argsort(-log_probs)[:top_k]
    kept = special.softmax(log_probs[order] / temperature)
    count = min(len(kept), np.searchsorted(kept.cumsum(), top_p) + 1)
    probabilities = np.zeros(len(log_probs))
    probabilities[order[:count]] = kept[:count] / kept[:count].sum()
    return probabilities


@pytest.mark.parametrize(
    ("model", "key", "n", "options"),
    [
        ("small-lm", synthetic.SMALL_LM, 20_000, {}),
        ("small-lm", synthetic.SMALL_LM, 10_000, {"temperature": 0.6}),
        ("small-lm", synthetic.SMALL_LM, 4000, {"top_k": 30}),
        ("small-lm", synthetic.SMALL_LM, 4000, {"top_p": 0.7, "temperature": 1.4}),
        ("small-lm", synthetic.SMALL_LM, 4000, {"top_k": 200, "top_p": 0.8}),
        ("wide-lm", synthetic.WIDE_LM, 2000, {"temperature": 1.2}),
    ],
    ids=lambda value: "" if isinstance(value, synthetic.Lm) else str(value),
)
def test_lm_next_word(client, model, key, n, options):
    log_probs = key.distributions([3, 9])[-1]
    wanted = truncated(log_probs, **options)
    result = client.sample(model, "w3 w9", n=n, max_tokens=1, seed=11, **options)
    words = np.concatenate(result.token_ids)
    assert_frequencies(words, wanted)
    assert_near(result.log_prob, log_probs[words], 1e-4)
    assert_near(result.sampling_log_prob, np.log(wanted[words]), 1e-4)


def test_lm_steps_draw_afresh(client):
    key = synthetic.SMALL_LM
    options = {"top_k": 4, "temperature": 5.0}
    first = truncated(key.distributions([])[-1], **options)
    word = next(w for w in np.flatnonzero(first) if w != key.boundary)
    result = client.sample("small-lm", n=6000, max_tokens=2, seed=12, **options)
    seconds = [ids[1] for ids in result.token_ids if ids[0] == word]
    assert_frequencies(seconds, truncated(key.distributions([word])[-1], **options))


@pytest.mark.parametrize("form", ["full", "diagonal", "isotropic", "low-rank"])
@pytest.mark.parametrize("conditional", [False, True])
def test_mixture(client, form, conditional):
    given = np.array(
        [np.nan, 1.0, np.nan, np.nan, -0.5, np.nan, np.nan, 1 if conditional else np.nan]
    )
    given[:6] += 0 if conditional else np.nan
    key = synthetic.MIXTURES[form].given(given)
    result = client.sample(f"mix-{form}", given if conditional else None, n=20_000, seed=13)
    known = ~np.isnan(given)
    assert (result.values[:, known] == given[known]).all()
    assert_frequencies(result.component, key.weights)
    directions = np.random.default_rng(0).normal(size=(5, 6))
    fits = [stats.kstest(result.values[:, :6] @ d, key.cdf_along(d)).pvalue for d in directions]
    assert min(fits) * len(fits) > SIGNIFICANCE  # Bonferroni: five looks at one sample.
    pairs = result.component * 3 + result.values[:, 6]
    assert_frequencies(pairs, (key.weights[:, None] * key.probabilities[0]).ravel())


@pytest.mark.parametrize("temperature", [1.0, 0.4])
@pytest.mark.parametrize("mask", [[1, 1, 1, 1, 1], [0, 1, 1, 0, 1]])
def test_categorical_policy(client, temperature, mask):
    name = "tf1-categorical-alpha05"
    case = cases.expected(cases.POLICY[name])
    logits = np.where(mask, case["logits"][1], -np.inf) / case["alpha"]
    wanted = special.softmax(logits / temperature)
    result = client.sample(
        name, case["observations"][1], n=20_000, seed=14, temperature=temperature, mask=mask
    )
    assert result.actions.dtype == np.int64
    assert_frequencies(result.actions, wanted)
    assert_near(result.sampling_log_prob, np.log(wanted[result.actions]), 1e-4)
    assert_near(result.log_prob, special.log_softmax(logits)[result.actions], 1e-4)
    assert_near(result.entropy[0], stats.entropy(special.softmax(logits)), 1e-4)


@pytest.mark.parametrize("name", ["tf1-gaussian", "tf1-gaussian-std-head"])
@pytest.mark.parametrize("temperature", [1.0, 4.0])
def test_gaussian_policy(client, name, temperature):
    case = cases.expected(cases.POLICY[name])
    wanted = stats.norm(case["mean"][1], np.exp(case["logstd"][1]) * temperature**0.5)
    result = client.sample(
        name, case["observations"][1], n=20_000, seed=15, temperature=temperature
    )
    ranks = wanted.cdf(result.values)
    assert stats.kstest(ranks, "uniform").pvalue.min() > SIGNIFICANCE
    assert stats.pearsonr(ranks[:, 0], ranks[:, 1]).pvalue > SIGNIFICANCE
    assert_near(result.sampling_log_prob, wanted.logpdf(result.values).sum(axis=1), 1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("q-epsilon", {}),
        ("q-epsilon", {"mask": [1, 1, 0, 1]}),
        ("q-boltzmann", {}),
        ("q-boltzmann", {"temperature": 3.0, "mask": [0, 1, 1, 1]}),
        ("multi-choice", {}),
        ("multi-choice", {"temperature": 2.0, "mask": [1, 0, 1, 1, 0, 1, 1, 1]}),
        ("mapping", {}),
        ("mapping", {"temperature": 0.5, "mask": [1, 1, 0, 1, 1, 1]}),
    ],
    ids=str,
)
def test_discrete_heads(client, name, options):
    """Whole actions are counted, so this also tests that their parts are independent."""
    agent = AGENTS[name]
    given = agent.observations(1)
    joint = reduce(np.add.outer, [part[0] for part in agent.log_probs(given, **options)]).ravel()
    result = client.sample(name, given, n=20_000, seed=16, **options)
    outcomes = np.ravel_multi_index(result.values.reshape(20_000, -1).T, agent.counts)
    assert_frequencies(outcomes, np.exp(joint))
    assert_near(result.sampling_log_prob, joint[outcomes], 1e-4)


@pytest.mark.parametrize("name", ["squashed", "squashed-gsde", "noisy"])
@pytest.mark.parametrize("temperature", [1.0, 0.3])
def test_continuous_heads(client, name, temperature):
    agent = AGENTS[name]
    given = agent.observations(1)
    result = client.sample(name, given, n=20_000, seed=17, temperature=temperature)
    drawn = result.values.astype(float)
    if name != "noisy":
        drawn = np.arctanh(2 * (drawn - LOW) / (HIGH - LOW) - 1)
    ranks = agent.normal(given, temperature).cdf(drawn)
    assert stats.kstest(ranks, "uniform").pvalue.min() > SIGNIFICANCE
    assert stats.pearsonr(ranks[:, 0], ranks[:, 1]).pvalue > SIGNIFICANCE
    wanted = agent.log_prob(result.values, given, temperature=temperature)
    assert_near(result.sampling_log_prob, wanted, 1e-4)


@pytest.mark.parametrize("name", ["squashed", "squashed-gsde"])
def test_a_squashed_density_has_mass_1_in_the_units_of_the_action_and_fits_the_draws(client, name):
    given, axes = AGENTS[name].observations(1), np.linspace(LOW, HIGH, 201).T
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    density = np.exp(client.score(name, grid, given).log_prob).reshape(201, 201)
    mass = integrate.cumulative_trapezoid(integrate.trapezoid(density, axes[1]), axes[0], initial=0)
    assert mass[-1] == pytest.approx(1, abs=0.01)
    drawn = client.sample(name, given, n=2000, seed=18).values[:, 0]
    assert stats.kstest(drawn, lambda x: np.interp(x, axes[0], mass)).pvalue > SIGNIFICANCE


def test_neighbouring_rows_draws_and_seeds_are_independent(client):
    def draws(seed):
        return client.sample("mix-one-column", [np.nan] * 100, n=100, seed=seed).values.reshape(
            100, 100
        )

    first, second = draws(0), draws(1)
    for a, b in ((first[1:], first[:-1]), (first[:, 1:], first[:, :-1]), (first, second)):
        assert stats.spearmanr(a.ravel(), b.ravel()).pvalue > SIGNIFICANCE
    assert len(np.unique([first, second])) == 20_000


def test_the_noise_is_splitmix64():
    """Seeded samples must replay in later releases. These are the generator's published outputs."""
    from probserve_server.models import noise

    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    drawn = noise.uniform(np.array([1234567], np.uint64), 3)[0]
    assert drawn.tolist() == [((bits >> 12) + 0.5) / 2**52 for bits in published]

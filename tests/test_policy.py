"""Masks, normalisation and action bounds."""

import numpy as np
from numpy.testing import assert_array_equal
from scipy import special, stats

from tests.support import cases
from tests.support.cases import assert_near
from tests.support.synthetic import ARM, ARM_STATISTICS

CATEGORICAL = "tf1-categorical-alpha05"


def test_each_row_has_its_own_mask(client):
    case = cases.expected(cases.POLICY[CATEGORICAL])
    mask = np.random.default_rng(0).random((50, 5)) < 0.5
    mask[np.arange(50), np.arange(50) % 5] = True
    wanted = special.log_softmax(np.where(mask, case["logits"], -np.inf) / case["alpha"], axis=1)
    scored = client.score(CATEGORICAL, case["actions"], case["observations"], mask=mask)
    assert_near(scored.log_prob, wanted[np.arange(50), case["actions"]], 1e-4)
    assert np.isneginf(scored.log_prob).any()
    assert_near(scored.entropy, stats.entropy(np.exp(wanted), axis=1), 1e-4)
    greedy = client.sample(CATEGORICAL, case["observations"], mask=mask, greedy=True)
    assert_array_equal(greedy.actions, wanted.argmax(axis=1))
    drawn = client.sample(
        CATEGORICAL, case["observations"], mask=mask, n=200, temperature=1e300, seed=0
    )
    assert mask[np.arange(50).repeat(200), drawn.actions].all()


def test_one_observation_serves_many_actions(client):
    case = cases.expected(cases.POLICY[CATEGORICAL])
    result = client.score(CATEGORICAL, range(5), case["observations"][3])
    assert_near(
        result.log_prob, special.log_softmax(np.divide(case["logits"][3], case["alpha"])), 1e-4
    )


def test_normalisation_and_bounds(client):
    observations = np.array([[1e9 + 1, 0.2, -2.5], [1e9 - 100, 40, 0]])
    scale = np.sqrt(np.add(ARM_STATISTICS["var"], ARM_STATISTICS["epsilon"]))
    inputs = np.clip((observations - ARM_STATISTICS["mean"]) / scale, -3, 3)
    hidden = inputs @ ARM["pi/fc0/kernel"] + ARM["pi/fc0/bias"]
    mean = (
        np.where(hidden > 0, hidden, np.expm1(hidden)) @ ARM["pi/out/kernel"] + ARM["pi/out/bias"]
    )
    result = client.sample("arm", observations, n=100, seed=0)
    wanted = stats.norm(mean.repeat(100, axis=0), np.exp(ARM["pi/logstd"])).logpdf(result.values)
    assert_near(result.log_prob, wanted.sum(axis=1), 1e-4)
    assert_array_equal(result.actions, np.clip(result.values, [-1, -0.5], 1))
    assert (result.actions != result.values).any()

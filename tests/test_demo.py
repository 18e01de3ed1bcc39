"""The demo models do their jobs."""

import gymnasium
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score


@pytest.mark.parametrize("greedy", [False, True])
def test_cartpole_keeps_the_pole_up(client, greedy):
    environments = gymnasium.make_vec("CartPole-v1", 20)
    observations, _ = environments.reset(seed=1)
    alive, totals = np.ones(20, bool), np.zeros(20)
    for step in range(500):
        actions = client.sample("cartpole", observations, seed=step, greedy=greedy).actions
        observations, rewards, fell, _, _ = environments.step(actions)
        totals += rewards * alive
        alive &= ~fell
    print(f"mean reward {totals.mean()}")
    assert totals.mean() >= 475


def test_iris_finds_the_species(client):
    flowers = load_iris()
    found = client.responsibilities("iris", flowers.data).component
    assert adjusted_rand_score(flowers.target, found) > 0.9

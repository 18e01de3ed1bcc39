"""Published agents, served and driven through the client, earn about their published rewards."""

import math

import gymnasium
import numpy as np
import pytest

from probserve import Client
from tests.support import cases
from tests.support.server import Server

EPISODES = 100

# Gymnasium no longer has the version that this agent was trained in.
SUCCESSORS = {"LunarLanderContinuous-v2": "LunarLanderContinuous-v3"}


def reward(client, env, seed):
    observation, _ = env.reset(seed=seed)
    total, over = 0.0, False
    while not over:
        action = client.sample("agent", given=observation, greedy=True).actions[0]
        observation, gain, ended, timed_out, _ = env.step(action)
        total, over = total + gain, ended or timed_out
    return total


@pytest.mark.parametrize("name", cases.PUBLIC_AGENTS)
def test_published_reward(name):
    folder = cases.PUBLIC_AGENTS[name]
    case = cases.expected(folder)
    if case["env"].startswith("LunarLander"):
        pytest.importorskip("Box2D")
    with (
        Server("--model", f"agent={folder / case['artefact']}") as server,
        Client(server.address) as client,
        gymnasium.make(SUCCESSORS.get(case["env"], case["env"])) as env,
    ):
        rewards = [reward(client, env, seed) for seed in range(EPISODES)]
    mean, spread = case["reward"]["published_mean"], case["reward"]["published_std"]
    print(f"\n{name}: {np.mean(rewards):.1f} ± {np.std(rewards):.1f}; published {mean} ± {spread}")
    assert np.mean(rewards) > mean - 4 * spread / math.sqrt(EPISODES)

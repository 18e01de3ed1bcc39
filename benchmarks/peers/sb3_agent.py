"""The benchmark's policy as a Stable-Baselines3 agent. This runs in that library's environment.

It saves the agent and its answers in the folder that it is given, and prints the steps a second.
"""

import statistics
import sys
from pathlib import Path
from time import perf_counter

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO


def _agent(weights: list[np.ndarray]) -> PPO:
    world = gymnasium.Env()
    world.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, weights[0].shape[:1])
    world.action_space = gymnasium.spaces.Discrete(len(weights[-1]))
    agent = PPO("MlpPolicy", world, seed=0, device="cpu")
    actor = [*agent.policy.mlp_extractor.policy_net[::2], agent.policy.action_net]
    for layer, kernel, bias in zip(actor, weights[::2], weights[1::2], strict=True):
        layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})
    return agent


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    agent = _agent(list(np.load(folder / "policy.npz").values()))
    agent.save(folder / "agent.zip")
    rows, seconds = np.load(folder / "observations.npy"), []
    with torch.no_grad():
        log_probs = agent.policy.get_distribution(torch.tensor(rows)).distribution.logits
    np.save(folder / "agent_log_probs.npy", log_probs.numpy())
    for row in rows:
        start = perf_counter()
        agent.predict(row)
        seconds.append(perf_counter() - start)
    print(1 / statistics.median(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""An Atari agent in PyTorch. This runs in the environment of Stable-Baselines3.

It saves the agent and its answers in the folder that it is given, and prints the batches a second
for each way to run it.
"""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO


def _agent(shape: tuple[int, ...]) -> PPO:
    world = gymnasium.Env()
    world.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
    world.action_space = gymnasium.spaces.Discrete(6)
    agent = PPO("CnnPolicy", world, n_steps=64, seed=0, device="cpu")
    # It starts out all but uniform, and then any answer would pass the check.
    torch.nn.init.orthogonal_(agent.policy.action_net.weight, gain=5)
    return agent


def _speed(call: Callable[[np.ndarray], object], batches: np.ndarray) -> float:
    seconds = []
    for images in batches:
        start = perf_counter()
        call(images)
        seconds.append(perf_counter() - start)
    return 1 / statistics.median(seconds)


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    batches = np.load(folder / "images.npy")
    agent = _agent(batches.shape[2:])
    agent.save(folder / "atari.zip")
    policy = agent.policy

    @torch.inference_mode()
    def logits(images: np.ndarray) -> torch.Tensor:
        """The bare layers. The channels stay last in memory, which PyTorch convolves fastest."""
        pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
        return policy.action_net(policy.features_extractor(pixels))

    speeds = {"Stable-Baselines3's `predict`": _speed(agent.predict, batches)}
    policy.to(memory_format=torch.channels_last)
    speeds["PyTorch, channels last"] = _speed(logits, batches)
    np.save(folder / "image_log_probs.npy", [logits(x).log_softmax(1).numpy() for x in batches])
    print(json.dumps(speeds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

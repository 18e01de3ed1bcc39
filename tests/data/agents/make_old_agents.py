"""Writes the agents in `variants` that old releases of Stable-Baselines3 saved.

In this folder, as `python - < make_old_agents.py`, once with each of these installed:

- Python 3.8, stable-baselines3 and sb3-contrib 1.0, torch 1.5.1, gym 0.17.3
- Python 3.8, stable-baselines3 and sb3-contrib 1.4.0, torch 1.11.0, gym 0.17.3
"""

from pathlib import Path

import numpy as np
import sb3_contrib as contrib
import stable_baselines3 as sb3
from recording import EPISODE, record, save, spaces, wrapped

THREE, TWO = spaces.Box(-2, 3, (3,)), spaces.Box(np.float32([-2, 0]), np.float32([3, 1]))
GOAL = spaces.Dict(observation=THREE, achieved_goal=TWO, desired_goal=TWO)

if sb3.__version__ == "1.0":
    record(
        *("variants/old-her", sb3.HER, "MlpPolicy", GOAL, TWO),
        norm={},
        model_class=contrib.TQC,
        max_episode_length=EPISODE,
        online_sampling=True,
        policy_kwargs={"net_arch": [6], "n_quantiles": 5},
    )
    record(
        *("variants/old-atari", contrib.QRDQN, "CnnPolicy"),
        *(spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.Discrete(3)),
        frames=2,
        policy_kwargs={"features_extractor_kwargs": {"features_dim": 6}, "n_quantiles": 5},
    )
    record(
        *("variants/old-shared-layers", sb3.A2C, "MlpPolicy", THREE, TWO),
        policy_kwargs={"net_arch": [6, {"pi": [5], "vf": [4, 3]}]},
    )
    keywords = {"net_arch": [4], "sde_net_arch": [4]}
    model = sb3.PPO("MlpPolicy", wrapped(THREE, TWO), use_sde=True, policy_kwargs=keywords)
    save(model, Path("refused/sde-network.zip"))
else:
    record("variants/old-ars", contrib.ARS, "LinearPolicy", THREE, TWO, norm={})

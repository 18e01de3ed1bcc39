"""Writes the small Stable-Baselines3 agents in this folder, and that library's outputs for them.

In this folder, with stable-baselines3 and sb3-contrib installed: `python - < make_agents.py`. From
standard input, the embedded functions record no path. An agent that exists is left as it is, since
frozen bundles were made from some.
"""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from recording import record, save
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

THREE, TWO = spaces.Box(-2, 3, (3,)), spaces.Box(np.float32([-2, 0]), np.float32([3, 1]))


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


class OwnPolicy(ActorCriticPolicy):
    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords, activation_fn=nn.ReLU)


class OwnForward(ActorCriticPolicy):
    def forward(self, obs, deterministic=False):
        return super().forward(2 * obs, deterministic)


class Counting:
    def count_weights(self) -> int | None:
        return sum(parameter.numel() for parameter in self.parameters())


class LeakyBase(Counting, ActorCriticPolicy):
    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords, activation_fn=nn.LeakyReLU)


class OwnLeaky(LeakyBase):
    pass


class Sharper(ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent_pi):
        return super()._get_action_dist_from_latent(3 * latent_pi)


class InheritsSharper(Sharper):
    pass


class Doubling(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, observations):
        return 2 * observations


def build(algorithm=sb3.PPO, policy="MlpPolicy", o=THREE, a=TWO, norm=None, sde=False, **keywords):
    env = DummyVecEnv([lambda: Noise(o, a)])
    sizes = {"n_steps": 8, "batch_size": 8} if algorithm is sb3.PPO else {}
    return algorithm(
        policy,
        env if norm is None else VecNormalize(env, **norm),
        learning_rate=lambda left: left / 1000,
        policy_kwargs={"net_arch": [6, 5]} | keywords,
        seed=1,
        **sizes | ({"use_sde": True} if sde else {}),
    )


@torch.no_grad()
def case(name, model, *flags):
    if Path(name).exists():
        return
    with torch.enable_grad():
        model.learn(16)
    for parameter in model.policy.parameters():
        parameter += 0.5 * torch.randn_like(parameter)
    save(model, Path(name, "model.zip"))
    rows = np.random.default_rng(0).normal(size=(8, np.prod(model.observation_space.shape)))
    rows = np.float32(rows * np.geomspace(0.3, 30, 8)[:, None])
    seen = rows.reshape(8, *model.observation_space.shape)
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(f"{name}/vecnormalize.pkl")
        seen = normaliser.normalize_obs(seen)
    actions = model.policy(torch.as_tensor(seen))[0]
    value, log_prob, entropy = model.policy.evaluate_actions(torch.as_tensor(seen), actions)
    arrays = {"observations": rows, "actions": actions, "neg_logp": -log_prob, "entropy": entropy}
    arrays |= {"value": value[:, 0], "deterministic_action": model.predict(seen, None, None, 1)[0]}
    producer = f"Stable-Baselines3 {sb3.__version__}, PyTorch {torch.__version__}"
    facts = {"producer": producer, "artefact": "model.zip", "flags": flags}
    expected = facts | {key: array.tolist() for key, array in arrays.items()}
    Path(name, "expected.json").write_text(json.dumps(expected))


case(
    "a2c-leaky",
    build(
        sb3.A2C,
        o=spaces.Box(-2, 3, (2, 3)),
        a=spaces.Discrete(3),
        norm={"clip_obs": 3, "epsilon": 1e-3},
        activation_fn=nn.LeakyReLU,
        net_arch={"pi": [4], "vf": [6, 5, 4]},
    ),
)
case("sde", build(sde=True, activation_fn=partial(nn.LeakyReLU, negative_slope=0.3)))
reduced = {"use_expln": True, "full_std": False, "activation_fn": nn.Mish}
case("sde-expln", build(sde=True, norm={"norm_obs": False}, **reduced))
case("no-hidden", build(net_arch=[]))
case("own-class", build(policy=OwnPolicy), "--activation", "relu")
case("own-leaky", build(policy=OwnLeaky), "--activation", "leaky_relu")
case("gelu-tanh", build(activation_fn=partial(nn.GELU, approximate="tanh")))

PIXELS, BYTES = (spaces.Box(0, 255, shape, np.uint8) for shape in ((1, 36, 44), (4, 5, 2)))
GOAL = spaces.Dict(observation=THREE, achieved_goal=TWO, desired_goal=TWO)
SMALL = {"net_arch": [6, 5]}


def variant(name, algorithm, policy, o, a, keywords, **settings):
    if not (folder := Path("variants", name)).exists():
        record(folder, algorithm, policy, o, a, policy_kwargs=dict(keywords), **settings)


variant(
    *("sac-pixels", sb3.SAC, "MultiInputPolicy", spaces.Dict(map=PIXELS, arm=THREE), TWO),
    {
        "net_arch": {"pi": [], "qf": [4]},
        "n_critics": 3,
        "features_extractor_kwargs": {"cnn_output_dim": 5},
        "use_expln": True,
        "clip_mean": 0,
    },
    norm={"norm_obs_keys": ["arm"]},
    use_sde=True,
)
variant(
    *("lstm-frames", contrib.RecurrentPPO, "MlpLstmPolicy", THREE, TWO),
    SMALL | {"lstm_hidden_size": 4, "enable_critic_lstm": False, "squash_output": True},
    norm={},
    frames=3,
    use_sde=True,
)
variant(
    *("lstm-shared", contrib.RecurrentPPO, "MlpLstmPolicy", BYTES, spaces.Discrete(3)),
    SMALL
    | {"lstm_hidden_size": 4, "lstm_kwargs": {"bias": False}, "normalize_images": False}
    | {"shared_lstm": True, "enable_critic_lstm": False},
)
variant("crossq", contrib.CrossQ, "MlpPolicy", THREE, TWO, SMALL | {"batch_norm_eps": 0.1})
variant(
    *("ddpg-her", sb3.DDPG, "MultiInputPolicy", GOAL, spaces.Box(-1, 2, (2, 2)), SMALL),
    norm={},
    flags=["--noise-std", 0.3],
    replay_buffer_class=sb3.HerReplayBuffer,
)
variant("ars-linear", contrib.ARS, "LinearPolicy", THREE, TWO, {}, norm={"norm_reward": False})
variant("ars-discrete", contrib.ARS, "MlpPolicy", THREE, spaces.Discrete(3), SMALL)
variant(
    *("maskable-flags", contrib.MaskablePPO, "MlpPolicy"),
    *(spaces.MultiBinary([2, 3]), spaces.MultiBinary(3), SMALL),
)

LSTM = {"algorithm": contrib.RecurrentPPO, "policy": "MlpLstmPolicy", "lstm_hidden_size": 4}
for name, model in {
    "offset-actions": build(a=spaces.Discrete(3, start=-1)),
    "prelu": build(activation_fn=nn.PReLU),
    "own-extractor": build(features_extractor_class=Doubling),
    "own-forward": build(policy=OwnForward),
    "inherited": build(policy=InheritsSharper),
    "projected-lstm": build(**LSTM, lstm_kwargs={"proj_size": 2}),
    "crossq-sde": build(contrib.CrossQ, sde=True),
}.items():
    if not (path := Path("refused", f"{name}.zip")).exists():
        save(model, path)

"""Trains a small agent briefly, saves it, and records the library's own outputs for it.

It runs on Python 3.8 and later, with any Stable-Baselines3 from 0.8. The record has the fields of
those in `reference`.
"""

import base64
import copy
import json
import zipfile
from pathlib import Path

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

IS_OLD = not sb3.__version__.startswith("2.")
gym = __import__("gym" if IS_OLD else "gymnasium")
spaces = gym.spaces

ROWS, EPISODE = 7, 4
_MEMBERS = ("data", "policy.pth", "_stable_baselines3_version")
_OFF_POLICY = ("SAC", "TQC", "CrossQ", "TD3", "DDPG", "DQN", "QRDQN", "HER")
_BATCHED = ("PPO", "MaskablePPO", "RecurrentPPO", "TRPO")
_SETTINGS = {
    **{name: {"n_steps": 8, "batch_size": 8} for name in _BATCHED},
    **{name: {"buffer_size": 40, "learning_starts": 8, "batch_size": 4} for name in _OFF_POLICY},
    "ARS": {"n_delta": 2, "n_top": 1},
}


def draw(space, rng):
    if isinstance(space, spaces.Dict):
        return {key: draw(part, rng) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Discrete):
        return rng.integers(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return rng.integers(space.nvec)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(2, size=space.shape, dtype=np.int8)
    if space.dtype == np.uint8:
        return rng.integers(space.low, space.high, dtype=np.uint8, endpoint=True)
    return rng.uniform(space.low.clip(-3), space.high.clip(None, 9)).astype(space.dtype)


class Noise(getattr(gym, "GoalEnv", gym.Env)):
    """Its observations are the same whatever the agent does."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = copy.deepcopy((observations, actions))
        self._rng, self._steps = np.random.default_rng(0), 0

    def reset(self, seed=None, options=None):
        first = draw(self.observation_space, self._rng)
        return first if IS_OLD else (first, {})

    def step(self, action):
        self._steps += 1
        result = draw(self.observation_space, self._rng), self._rng.normal()
        return (*result, self._steps % EPISODE == 0, *([{}] if IS_OLD else [False, {}]))

    def compute_reward(self, achieved, desired, info):
        return np.zeros(np.shape(achieved)[:-1])

    def action_masks(self):
        return np.ones(sum(choices(self.action_space)), bool)


def choices(space):
    if isinstance(space, spaces.MultiBinary):
        return [2] * space.n
    return [space.n] if isinstance(space, spaces.Discrete) else list(space.nvec)


def wrapped(observations, actions, norm=None, frames=None):
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    env = env if norm is None else VecNormalize(env, **norm)
    return VecFrameStack(env, frames) if frames else env


def save(model, path):
    """Compressed, and with only the members that say what the policy is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(str(path))
    with zipfile.ZipFile(path) as whole:
        members = {name: whole.read(name) for name in _MEMBERS if name in whole.namelist()}
    data = json.loads(members["data"])
    members["data"] = json.dumps({name: x for name, x in data.items() if not _names_a_path(x)})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as small:
        for name, content in members.items():
            small.writestr(name, content)


def _names_a_path(field):
    """Old releases embed their schedules' code, with the place where it was installed."""
    pickled = field.get(":serialized:", "") if isinstance(field, dict) else ""
    return bytes(Path(sb3.__file__).parents[1]) in base64.b64decode(pickled)


def record(folder, algorithm, policy, o, a, norm=None, frames=None, flags=(), **settings):
    """`o` and `a` are the spaces, and `norm` the arguments of a VecNormalize."""
    folder, env = Path(folder), wrapped(o, a, norm, frames)
    model = algorithm(policy, env, seed=1, **{**_SETTINGS.get(algorithm.__name__, {}), **settings})
    model.learn(24)
    inner = getattr(model, "model", model)  # HER was once a wrapper of another algorithm.
    _perturb(inner.policy)
    save(model, folder / "model.zip")
    again = wrapped(o, a, norm, frames)
    if norm is not None:
        trained, frozen = (x.venv if frames else x for x in (env, again))
        trained.save(str(folder / "vecnormalize.pkl"))
        frozen.obs_rms, frozen.training = getattr(trained, "obs_rms", None), False
    with torch.no_grad():
        fields = _outputs(inner, _episodes(again), flags)
    fields["observations"] = _episodes(wrapped(o, a, None, frames))
    producer = f"Stable-Baselines3 {sb3.__version__}, PyTorch {torch.__version__}"
    fields.update(producer=producer, algorithm=algorithm.__name__, flags=flags)
    text = json.dumps(fields, default=lambda array: array.tolist(), separators=(",", ":"))
    (folder / "expected.json").write_text(text)


def _perturb(policy):
    """Large weights take three values, to compress. Zeros in the targets show if they are read."""
    policy.eval()
    for name, weights in policy.named_parameters():
        if "_target" in name:
            weights.data.zero_()
            continue
        step = (weights[0].numel() if weights.dim() > 1 else 8) ** -0.5
        is_large = weights.numel() > 500
        levels = torch.randint(-1, 2, weights.shape) if is_large else torch.randn(weights.shape)
        weights.data.copy_(step * levels)


def _episodes(env):
    action = np.array([env.action_space.sample()])
    steps = [copy.deepcopy(env.reset())]
    steps += [copy.deepcopy(env.step(action)[0]) for _ in range(ROWS - 1)]
    if isinstance(steps[0], dict):
        return {key: np.concatenate([step[key] for step in steps]) for key in steps[0]}
    return np.concatenate(steps)


def _tensors(policy, seen):
    if hasattr(policy, "obs_to_tensor"):
        return policy.obs_to_tensor(seen)[0]
    if isinstance(seen, dict):
        from stable_baselines3.common.vec_env.obs_dict_wrapper import ObsDictWrapper

        seen = ObsDictWrapper.convert_dict(seen)
    is_image = seen.shape[1:] != policy.observation_space.shape
    return torch.as_tensor(seen.transpose(0, 3, 1, 2) if is_image else seen)


def _outputs(model, seen, flags):
    policy, space, rng = model.policy, model.action_space, np.random.default_rng(1)
    actions = np.array([draw(space, rng) for _ in range(ROWS)])
    fields, rows = {"actions": actions}, _tensors(policy, seen)
    if hasattr(policy, "value_net"):
        return {**fields, **_actor_critic(model, seen, rows, actions)}
    fields["deterministic_action"] = model.predict(seen, deterministic=True)[0]
    if hasattr(model, "exploration_rate"):
        is_plain = hasattr(policy, "q_net")
        fields["q_values"] = policy.q_net(rows) if is_plain else policy.quantile_net(rows).mean(1)
        fields["exploration_rate"] = model.exploration_rate
    if hasattr(policy, "critic") and (flags or hasattr(policy.actor, "log_std")):
        values = policy.critic(rows, _unit(policy, actions))
        fields["critic_q"] = values.mean(2) if torch.is_tensor(values) else torch.cat(values, 1)
    if "--noise-std" in flags:
        noise = torch.distributions.Normal(torch.tensor(fields["deterministic_action"]), flags[-1])
        fields["log_prob_env"] = noise.log_prob(torch.tensor(actions)).reshape(ROWS, -1).sum(1)
        fields["entropy"] = noise.entropy().reshape(ROWS, -1).sum(1)
    elif "critic_q" in fields:
        mean, log_std, more = policy.actor.get_action_dist_params(rows)
        unit = policy.actor.action_dist.proba_distribution(mean, log_std, **more)
        fields["log_prob_env"] = unit.log_prob(_unit(policy, actions)) - _stretch(space)
    return fields


def _unit(policy, actions):
    return torch.tensor(policy.scale_action(actions)).float().reshape(ROWS, -1)


def _stretch(space):
    return float(np.log((space.high - space.low) / 2).sum())


def _actor_critic(model, seen, rows, actions):
    policy, space, fields, extras = model.policy, model.action_space, {}, []
    if hasattr(policy, "lstm_actor"):
        from sb3_contrib.common.recurrent.type_aliases import RNNStates

        fields["episode_start"] = starts = np.arange(ROWS) % EPISODE == 0
        zeros = (torch.zeros(policy.lstm_hidden_state_shape),) * 2
        extras = [RNNStates(zeros, zeros), torch.tensor(starts).float()]
        fields["deterministic_action"] = _step_by_step(model, seen, starts)
    elif type(model).__name__ == "MaskablePPO":
        fields["masks"] = masks = _masks(choices(space), actions.reshape(ROWS, -1))
        extras = [masks]
        fields["deterministic_action"] = model.predict(seen, None, None, True, masks)[0]
    else:
        fields["deterministic_action"] = model.predict(seen, deterministic=True)[0]
    given = torch.tensor(actions).float().reshape((ROWS, -1) if actions.ndim > 1 else ROWS)
    given = _unit(policy, actions) if policy.squash_output else given
    value, log_prob, fields["entropy"] = policy.evaluate_actions(rows, given, *extras)
    fields["log_prob_env"] = log_prob - (_stretch(space) if policy.squash_output else 0)
    return {**fields, "value": value[:, 0]}


def _masks(counts, actions):
    """At random, but the recorded action is allowed."""
    masks = np.random.default_rng(2).random((ROWS, sum(counts))) < 0.5
    masks[np.arange(ROWS)[:, None], actions + np.cumsum([0, *counts[:-1]])] = True
    return masks


def _step_by_step(model, seen, starts):
    state, actions = None, []
    for row in range(ROWS):
        step = {key: x[[row]] for key, x in seen.items()} if isinstance(seen, dict) else seen[[row]]
        action, state = model.predict(step, state, starts[[row]], deterministic=True)
        actions.append(action[0])
    return np.array(actions)

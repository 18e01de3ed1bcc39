"""Seeded policies with every head and encoder, each with an independent answer key.

The keys are plain float64 NumPy and SciPy, and share no code with the server.
"""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special, stats

from probserve_server.bundle.manifest import Provenance
from probserve_server.bundle.writing import Draft, publish
from probserve_server.models.policy.spec import PolicySpec

LOW, HIGH = np.float32([-0.4, 2]), np.float32([0.4, 10])
_NORMALISED = {"normalization": {"epsilon": 1e-8, "clip": 5.0}}
_STRIDES = (4, 2, 1)


def _features(part):
    if part.get("cnn"):
        return part["cnn"]
    return int(np.prod(part["shape"])) if "shape" in part else sum(_counts(part))


def _counts(part):
    return part.get("counts") or [part["count"]]


class Agent:
    """`fields` are the manifest's. There is one hidden layer, with tanh."""

    def __init__(self, inputs, head, actions, seed=0, **fields):
        self.inputs, self.head, self.fields = inputs, head, fields
        self._rng, self.tensors = np.random.default_rng(seed), {}
        features = sum(map(_features, inputs))
        sizes = {"observations": features, "hidden": [8], "actions": actions, "activation": "tanh"}
        self.spec = PolicySpec(inputs=inputs, head=head, **sizes, **fields)
        for index, part in enumerate(inputs):
            self._make_encoder(index, part)
        critic = features
        if lstm := fields.get("recurrent"):
            self._make_lstms(lstm, features)
            features = lstm["units"]
            critic = critic if lstm["critic"] == "none" else features
        self._make_mlp("actor", features, 8, actions)
        self._critics = [f"q{index}" for index in range(fields.get("action_critics", 0))]
        for name in self._critics:
            self._make_mlp(name, critic + actions, *fields["critic_hidden"], 1)
        if "critic_hidden" in fields and not self._critics:
            self._make_mlp("critic", critic, *fields["critic_hidden"], 1)
        self._make_head(actions)

    def write(self, folder):
        origin = Provenance(source="synthetic", format="test")
        return publish(Draft("policy", self.spec, origin, self.tensors, format=2), folder)

    def observations(self, rows, seed=1):
        """An array, or a dict of arrays."""
        rng = np.random.default_rng(seed)
        draw = {
            "box": lambda p: rng.normal(0, 1.5, (rows, *p["shape"])),
            "image": lambda p: rng.integers(0, 256, (rows, *np.roll(p["shape"], -1)), np.uint8),
            "multi-binary": lambda p: rng.integers(0, 2, (rows, *p["shape"]), np.int8),
            "discrete": lambda p: rng.integers(0, p["count"], rows),
            "multi-discrete": lambda p: rng.integers(0, p["counts"], (rows, len(p["counts"]))),
        }
        parts = {part.get("key"): draw[part["type"]](part) for part in self.inputs}
        return parts.get(None, parts)

    def actions(self, rows, seed=2):
        rng = np.random.default_rng(seed)
        if self.counts is None:
            return rng.uniform(LOW, HIGH, (rows, 2)).astype(np.float32)
        codes = rng.integers(0, self.counts, (rows, len(self.counts)))
        return codes if self.head["type"] in ("multi-categorical", "bernoulli") else codes[:, 0]

    @property
    def counts(self):
        """The choices in each part of a discrete action."""
        actions = self.spec.actions
        by_type = dict.fromkeys(("categorical", "q-network", "argmax"), (actions,))
        by_type |= {"bernoulli": (2,) * actions, "multi-categorical": self.head.get("counts")}
        return by_type.get(self.head["type"])

    def forward(self, observations, episode_start=None):
        """The last hidden layer, the output and the critic's input.

        With `episode_start`, the rows are consecutive steps. Otherwise each starts an episode.
        """
        actor = critic = self._encode(observations, "actor")
        if self.fields.get("critic_encoder"):
            critic = self._encode(observations, "critic")
        if lstm := self.fields.get("recurrent"):
            starts = np.ones(len(actor), bool) if episode_start is None else episode_start
            actor = self._remember("actor", actor, starts)
            if lstm["critic"] != "none":
                own = lstm["critic"] == "own"
                critic = self._remember("critic", critic, starts) if own else actor
        hidden = np.tanh(self._dense("actor.0", actor))
        return hidden, self._dense("actor.1", hidden), critic

    def state_value(self, observations, episode_start=None):
        return self._critic("critic", self.forward(observations, episode_start)[2])

    def q_values(self, observations, actions):
        rows = np.hstack([self.forward(observations)[2], 2 * (actions - LOW) / (HIGH - LOW) - 1])
        return np.stack([self._critic(name, rows) for name in self._critics], axis=1)

    def log_probs(self, observations, mask=True, temperature=1.0, episode_start=None):
        """For a discrete head: [rows, choices] for each part."""
        output = self.forward(observations, episode_start)[1]
        if self.head["type"] == "bernoulli":
            output = np.insert(output, range(output.shape[1]), 0, axis=1)
        scores = np.where(mask, output, -np.inf)
        if (epsilon := self.head.get("epsilon")) is not None:
            allowed = np.isfinite(scores)
            probabilities = epsilon * allowed / allowed.sum(axis=1, keepdims=True)
            probabilities[np.arange(len(scores)), scores.argmax(axis=1)] += 1 - epsilon
            with np.errstate(divide="ignore"):
                return [np.log(probabilities)]
        parts = np.split(scores, np.cumsum(self.counts)[:-1], axis=1)
        scale = temperature * self.head.get("alpha", 1)
        return [special.log_softmax(part / scale, axis=1) for part in parts]

    def normal(self, observations, temperature=1.0, episode_start=None):
        """For a continuous head: the Gaussian, before any tanh."""
        hidden, mean, _ = self.forward(observations, episode_start)
        if self.head["type"] == "deterministic":
            mean = LOW + (np.tanh(mean) + 1) / 2 * (HIGH - LOW)
        if self.head.get("log_std") == "layer":
            std = np.exp(self._dense("log_std", hidden).clip(*self.head["clip_log_std"]))
        elif self.head.get("log_std") == "state-dependent":
            std = np.sqrt(hidden**2 @ np.exp(self.tensors["log_std"].astype(float)) ** 2 + 1e-6)
        else:
            std = np.exp(self.tensors.get("log_std", 0))
        limit = self.head.get("clip_mean", np.inf)
        return stats.norm(mean.clip(-limit, limit), std * np.sqrt(temperature))

    def log_prob(self, actions, observations, **options):
        if self.counts:
            parts = self.log_probs(observations, **options)
            codes = np.reshape(actions, (len(actions), -1)).T
            return sum(p[np.arange(len(p)), code] for p, code in zip(parts, codes, strict=True))
        normal = self.normal(observations, **options)
        if self.head["type"] != "squashed-gaussian":
            return normal.logpdf(actions).sum(axis=1)
        width = HIGH.astype(float) - LOW
        unit = 2 * (np.asarray(actions, float) - LOW) / width - 1
        slope = (1 - unit**2 + 1e-6) * width / 2
        return (normal.logpdf(np.arctanh(unit)) - np.log(slope)).sum(axis=1)

    def greedy(self, observations, mask=True):
        if self.counts:
            best = [part.argmax(axis=1) for part in self.log_probs(observations, mask)]
            return np.stack(best, axis=1) if self.actions(1).ndim == 2 else best[0]
        mean = self.normal(observations).mean()
        if self.head["type"] == "squashed-gaussian":
            return LOW + (np.tanh(mean) + 1) / 2 * (HIGH - LOW)
        return mean.clip(LOW, HIGH)

    def _weight(self, name, scale, *shape):
        self.tensors[name] = self._rng.normal(0, scale, shape).astype(np.float32)

    def _make_dense(self, name, *shape):
        self._weight(f"{name}.kernel", 1.3 * np.prod(shape[:-1]) ** -0.5, *shape)
        self._weight(f"{name}.bias", 0.2, shape[-1])

    def _make_mlp(self, name, *sizes):
        for index, shape in enumerate(pairwise(sizes)):
            self._make_dense(f"{name}.{index}", *shape)

    def _make_encoder(self, index, part):
        if "normalization" in part:
            frames = self.fields.get("frames", 1)
            shape = (*part["shape"][:-1], part["shape"][-1] // frames)
            for name, low in (("mean", -2), ("variance", 0.2)):
                one_frame = self._rng.uniform(low, 2, shape)
                self.tensors[f"observation.{index}.{name}"] = np.tile(one_frame, frames).ravel()
        roles = ("actor", "critic") if self.fields.get("critic_encoder") else ("actor",)
        for role in roles if part.get("cnn") else ():
            channels, *sides = part["shape"]
            for layer, (size, filters) in enumerate(((8, 32), (4, 64), (3, 64))):
                name = f"{role}.encoder.{index}.conv.{layer}"
                self._make_dense(name, size, size, channels, filters)
                channels, sides = filters, [(s - size) // _STRIDES[layer] + 1 for s in sides]
            self._make_dense(f"{role}.encoder.{index}.linear", 64 * np.prod(sides), part["cnn"])

    def _make_lstms(self, lstm, features):
        units = lstm["units"]
        for role in ("actor", "critic") if lstm["critic"] == "own" else ("actor",):
            for layer in range(lstm["layers"]):
                self._make_dense(f"{role}.lstm.{layer}", units if layer else features, 4 * units)
                self._weight(f"{role}.lstm.{layer}.recurrent", 0.8, units, 4 * units)

    def _make_head(self, actions):
        if self.counts is None:
            self.tensors |= {"action.low": LOW, "action.high": HIGH}
        form = self.head.get("log_std", self.head.get("noisy") and "variable")
        if form == "layer":
            self._make_dense("log_std", 8, actions)
        elif form:
            self._weight("log_std", 0.2, *(8,) * (form == "state-dependent"), actions)
            self.tensors["log_std"] -= 1

    def _dense(self, name, rows):
        return rows @ self.tensors[f"{name}.kernel"].astype(float) + self.tensors[f"{name}.bias"]

    def _critic(self, name, rows):
        return self._dense(f"{name}.1", np.tanh(self._dense(f"{name}.0", rows)))[:, 0]

    def _encode(self, observations, role):
        features = []
        for index, part in enumerate(self.inputs):
            rows = np.asarray(observations[part["key"]] if "key" in part else observations)
            if "shape" not in part:
                codes = rows.reshape(len(rows), -1).T
                features += [np.eye(n)[c] for n, c in zip(_counts(part), codes, strict=True)]
                continue
            if part["type"] == "image":
                rows = np.moveaxis(rows, 3, 1) / 255
            if "normalization" in part:
                rows = self._normalise(index, rows)
            if part.get("cnn"):
                rows = self._convolve(f"{role}.encoder.{index}", rows)
            features.append(rows.reshape(len(rows), -1))
        return np.hstack(features)

    def _normalise(self, index, rows):
        """NaN stands for the padding of a stack of frames, which was never normalised."""
        mean, variance = (self.tensors[f"observation.{index}.{n}"] for n in ("mean", "variance"))
        flat = (rows.reshape(len(rows), -1) - mean) / np.sqrt(variance + 1e-8)
        return np.nan_to_num(flat.clip(-5, 5)).reshape(rows.shape)

    def _convolve(self, name, planes):
        for layer, stride in enumerate(_STRIDES):
            kernel, bias = (self.tensors[f"{name}.conv.{layer}.{n}"] for n in ("kernel", "bias"))
            windows = sliding_window_view(planes, kernel.shape[:2], axis=(2, 3))
            sums = np.einsum("nchwij,ijcf->nhwf", windows[:, :, ::stride, ::stride], kernel) + bias
            planes = np.moveaxis(sums.clip(min=0), 3, 1)
        flat = np.moveaxis(planes, 1, 3).reshape(len(planes), -1)
        return self._dense(f"{name}.linear", flat).clip(min=0)

    def _remember(self, role, rows, starts):
        lstm = self.fields["recurrent"]
        for layer in range(lstm["layers"]):
            name, outputs = f"{role}.lstm.{layer}", []
            output = cell = np.zeros(lstm["units"])
            for row, start in zip(rows, starts, strict=True):
                if start:
                    output = cell = np.zeros(lstm["units"])
                gates = self._dense(name, row) + output @ self.tensors[f"{name}.recurrent"]
                i, f, g, o = np.split(gates, 4)
                cell = special.expit(f) * cell + special.expit(i) * np.tanh(g)
                outputs.append(output := special.expit(o) * np.tanh(cell))
            rows = np.array(outputs)
        return rows


def take(observations, rows):
    """Those rows of what `Agent.observations` gave. A number takes one, without its axis."""
    if isinstance(observations, dict):
        return {key: cells[rows] for key, cells in observations.items()}
    return observations[rows]


_BOX = [{"type": "box", "shape": [3]}]
_SQUASHED = {"type": "squashed-gaussian"}
_DETERMINISTIC = {"type": "deterministic", "bounds": "squash"}
_TWO_CRITICS = {"critic_hidden": [6], "action_critics": 2}

AGENTS = {
    "squashed": Agent(
        [{"type": "box", "shape": [2, 3], **_NORMALISED}],
        _SQUASHED | {"log_std": "layer", "clip_log_std": [-1.5, -0.2]},
        2,
        **_TWO_CRITICS,
    ),
    "squashed-gsde": Agent(_BOX, _SQUASHED | {"log_std": "state-dependent", "clip_mean": 0.5}, 2),
    "deterministic": Agent(_BOX, _DETERMINISTIC, 2, action_shape=[2, 1]),
    "noisy": Agent(_BOX, _DETERMINISTIC | {"noisy": True}, 2, **_TWO_CRITICS),
    "argmax": Agent(_BOX, {"type": "argmax"}, 3),
    "q-epsilon": Agent(
        [{"type": "discrete", "count": 7}], {"type": "q-network", "epsilon": 0.3}, 4
    ),
    "q-boltzmann": Agent(
        [{"type": "multi-discrete", "counts": [3, 2, 4]}], {"type": "q-network", "alpha": 0.7}, 4
    ),
    "multi-choice": Agent(
        [{"type": "multi-binary", "shape": [2, 2]}],
        {"type": "multi-categorical", "counts": [3, 1, 4]},
        8,
        critic_hidden=[5],
    ),
    "mapping": Agent(
        [
            {"type": "box", "key": "position", "shape": [3], **_NORMALISED},
            {"type": "discrete", "key": "goal", "count": 4},
            {"type": "image", "key": "map", "shape": [2, 3, 5]},
            {"type": "box", "key": "clock", "shape": [1]},
        ],
        {"type": "bernoulli"},
        3,
        critic_hidden=[5],
    ),
    "pixels": Agent(
        [{"type": "image", "shape": [2, 44, 52], "cnn": 6}],
        {"type": "categorical"},
        3,
        critic_hidden=[5],
        critic_encoder=True,
    ),
    "recurrent": Agent(
        _BOX,
        {"type": "gaussian", "log_std": "variable", "bounded": True},
        2,
        critic_hidden=[5],
        recurrent={"layers": 2, "units": 4, "critic": "own"},
    ),
}
"""These are in the `repository` fixture."""

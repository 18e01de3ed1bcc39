"""A dense policy's bundle worked out in NumPy, which spares a test the time that loading takes."""

from itertools import count, takewhile

import numpy as np
from scipy import special, stats

_ACTIVATIONS = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.05070098 * np.where(x > 0, x, 1.67326324 * np.expm1(x)),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * special.expit(x),
    "mish": lambda x: x * np.tanh(special.softplus(x)),
    "sigmoid": special.expit,
    "softplus": special.softplus,
    "softsign": lambda x: x / (1 + abs(x)),
}


class PlainPolicy:
    def __init__(self, spec, tensors, observations):
        assert not spec.scalings
        self.spec, self.tensors, self.head = spec, tensors, spec.head
        self.rows = np.array(observations)
        if settings := spec.normalization:
            deviation = np.sqrt(tensors["observation.variance"] + settings.epsilon)
            self.rows = (self.rows - tensors["observation.mean"]) / deviation
            self.rows = self.rows.clip(-settings.clip, settings.clip)
        self.low, self.high = tensors.get("action.low", -np.inf), tensors.get("action.high", np.inf)

    def outputs(self, role, last=None):
        names = (f"{role}.{index}" for index in count())
        *hidden, own_last = takewhile(lambda name: f"{name}.bias" in self.tensors, names)
        functions = self.spec.activations[len(self.spec.hidden) * (role == "critic") :]
        rows = self.rows
        for name, function in zip(hidden, functions, strict=False):
            rows = self._activated(function, self._dense(name, rows))
        return self._dense(last or own_last, rows)

    def greedy(self):
        outputs = self.outputs("actor")
        if not self.head.continuous:
            return outputs.argmax(1)
        if self.head.squashes:
            return self.low + (self.high - self.low) * (np.tanh(outputs) + 1) / 2
        return outputs.clip(self.low, self.high)

    def log_prob(self, actions):
        outputs = self.outputs("actor")
        if self.head.type == "categorical":
            return special.log_softmax(outputs, 1)[np.arange(len(actions)), actions]
        is_layer = self.head.log_std == "layer"
        log_std = self.outputs("actor", "log_std") if is_layer else self.tensors["log_std"]
        if not self.head.squashes:
            return stats.norm.logpdf(actions, outputs, np.exp(log_std)).sum(1)
        radius = (self.high - self.low) / 2
        unit = (actions - self.low) / radius - 1
        deviation = np.exp(log_std.clip(*self.head.clip_log_std))
        density = stats.norm.logpdf(np.arctanh(unit), outputs, deviation)
        return (density - np.log((1 - unit**2 + 1e-6) * radius)).sum(1)

    def _dense(self, name, rows):
        return rows @ self.tensors[f"{name}.kernel"] + self.tensors[f"{name}.bias"]

    def _activated(self, name, rows):
        if name == "leaky_relu":
            return np.where(rows > 0, rows, (self.spec.negative_slope or 0.2) * rows)
        return _ACTIVATIONS[name](rows)

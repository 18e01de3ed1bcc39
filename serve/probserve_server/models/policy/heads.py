"""The two action distributions. Each validates its actions, and builds Score and Sample."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import FileError, InvalidInput
from probserve_server.models import inputs, noise
from probserve_server.models.calls import Array, Payload
from probserve_server.models.draws import COLDEST, HOTTEST
from probserve_server.models.policy.network import Network
from probserve_server.models.policy.spec import CategoricalSpec, GaussianSpec

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Head(ABC):
    """The distribution of the action, in float64, for each row of the network's output."""

    options: frozenset[str] = frozenset()
    extra_inputs: tuple[Tensor, ...] = ()
    """Per-row inputs that both Score and Sample take, filled by `read_extras`."""
    actions: Tensor
    """The input for the actions to score."""
    entropy: Tensor

    @abstractmethod
    def read_actions(self, values: Payload | None) -> Array: ...

    def read_extras(self, options: dict[str, Any], of: str, rows: int) -> tuple[Array, ...]:
        return ()

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor: ...

    @abstractmethod
    def noise(self, keys: Array) -> Array:
        """[rows, actions], for `sample`."""

    @abstractmethod
    def sample(self, randomness: Tensor, temperature: Tensor, greedy: Tensor) -> dict[str, Tensor]:
        """`values`, `actions` and `sampling_log_prob`. The last two arguments are [rows, 1]."""


class CategoricalHead(Head):
    options = frozenset({"mask"})

    def __init__(self, spec: CategoricalSpec, network: Network, graph: Graph) -> None:
        self._count = network.output.shape[1]
        self._no_mask = (np.ones((1, self._count), bool),)
        mask = graph.input(bool, None, self._count)
        self.extra_inputs = (mask,)
        self.actions = graph.input(np.int64, None)
        logits = tf.where(mask, network.output / spec.alpha, np.float64(-np.inf))
        self._log_probs = tf.nn.log_softmax(logits)
        self.entropy = -tf.reduce_sum(
            tf.math.multiply_no_nan(self._log_probs, tf.exp(self._log_probs)), 1
        )

    def read_actions(self, values: Payload | None) -> Array:
        cells = inputs.matrix("values", values, 1)
        expected = f"an action from 0 to {self._count - 1}"
        inputs.require("values", cells, inputs.is_code(cells, self._count), expected)
        return cells[:, 0].astype(np.int64)

    def read_extras(self, options: dict[str, Any], of: str, rows: int) -> tuple[Array, ...]:
        if "mask" not in options:
            return self._no_mask
        cells = inputs.matrix("mask", options["mask"], self._count)
        inputs.require_rows("mask", len(cells), of, rows)
        mask = cells == 1
        inputs.require("mask", cells, mask | (cells == 0), "true or false (1 or 0)")
        if not (possible := mask.any(axis=1)).all():
            raise InvalidInput(
                f"mask: row {possible.argmin()} is all false; expected at least one allowed action"
            )
        return (mask,)

    def log_prob(self, actions: Tensor) -> Tensor:
        return tf.gather(self._log_probs, actions, batch_dims=1)

    def noise(self, keys: Array) -> Array:
        return noise.gumbel(keys, self._count)

    def sample(self, randomness: Tensor, temperature: Tensor, greedy: Tensor) -> dict[str, Tensor]:
        temperature = tf.clip_by_value(temperature, COLDEST, HOTTEST)
        tempered = tf.nn.log_softmax(self._log_probs / temperature)
        actions = tf.argmax(tf.where(greedy, self._log_probs, tempered + randomness), 1)
        drawn = tf.gather(tempered, actions, batch_dims=1)
        return {"values": actions, "actions": actions, "sampling_log_prob": drawn}


class GaussianHead(Head):
    def __init__(self, spec: GaussianSpec, network: Network, bundle: Bundle, graph: Graph) -> None:
        self._mean = network.output
        self._width = width = network.output.shape[1]
        self.actions = graph.input(np.float64, None, width)
        if spec.log_std == "layer":
            log_std = network.dense("log_std", network.features, width)
        else:
            log_std = graph.weight(bundle.weight("log_std", np.float32, width))
        self._log_std = tf.cast(log_std, tf.float64) + tf.zeros_like(self._mean)
        self._bounds = _read_bounds(bundle, width) if spec.bounded else None
        self.entropy = tf.reduce_sum(self._log_std, 1) + width * (_HALF_LOG_TAU + 0.5)
        # An overflow in the mean must show too, and the entropy is what the model checks.
        self.entropy += 0.0 * tf.reduce_sum(self._mean, 1)

    def read_actions(self, values: Payload | None) -> Array:
        return inputs.finite_matrix("values", values, self._width)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._log_density(tf.cast(actions, tf.float64), self._log_std)

    def noise(self, keys: Array) -> Array:
        return noise.uniform(keys, self._width)

    def sample(self, randomness: Tensor, temperature: Tensor, greedy: Tensor) -> dict[str, Tensor]:
        log_std = self._log_std + 0.5 * tf.math.log(temperature)
        drawn = tf.where(
            greedy, self._mean, self._mean + tf.exp(log_std) * tf.math.ndtri(randomness)
        )
        # Probabilities describe the rounded draw, since that is what the caller gets.
        values = tf.cast(drawn, tf.float32)
        return {
            "values": values,
            "actions": values if self._bounds is None else tf.clip_by_value(values, *self._bounds),
            "sampling_log_prob": self._log_density(tf.cast(values, tf.float64), log_std),
        }

    def _log_density(self, actions: Tensor, log_std: Tensor) -> Tensor:
        standard = tf.math.multiply_no_nan(tf.exp(-log_std), actions - self._mean)
        return -tf.reduce_sum(0.5 * tf.square(standard) + log_std, 1) - self._width * _HALF_LOG_TAU


def _read_bounds(bundle: Bundle, width: int) -> tuple[Array, Array]:
    low, high = (bundle.tensor(f"action.{side}", np.float32, width) for side in ("low", "high"))
    if not (low <= high).all():
        raise FileError("each action's low bound must be at most its high bound")
    return low, high

"""A diagonal Gaussian, which ignores the action bounds."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models import results
from probserve_server.models.normal import HALF_LOG_TAU
from probserve_server.models.policy.heads.base import Distribution
from probserve_server.models.policy.heads.bounds import Bounds
from probserve_server.models.policy.heads.continuous import ContinuousHead
from probserve_server.models.policy.heads.specs import GaussianSpec, LogStd
from probserve_server.models.policy.layers import Function, Layers

_LEAST_VARIANCE = 1e-6  # Stable-Baselines3 adds this to a state-dependent variance.


class GaussianHead(ContinuousHead):
    def __init__(self, head: GaussianSpec, layers: Layers) -> None:
        width = layers.spec.actions
        super().__init__(width, Bounds(layers.bundle, width) if head.bounded else None)
        self.facts["entropy"] = results.REAL
        self._log_std = read_log_std(head.log_std, layers)

    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        return Gaussian(output, self._log_std(hidden))


class Gaussian(Distribution):
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean = mean
        # Any overflow in the mean passes into the entropy, which is what the model checks.
        self._log_std = log_std + 0.0 * mean
        self.probe = tf.reduce_sum(self._log_std + (HALF_LOG_TAU + 0.5), 1)
        self.facts = {"entropy": self.probe}

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._log_density(actions, self._log_std)

    def sample(self, uniform: Tensor) -> Tensor:
        return self._as_action(self._drawn(uniform, self._log_std))

    def sample_tempered(
        self, uniform: Tensor, temperature: Tensor, greedy: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_std = self._log_std + 0.5 * tf.math.log(temperature)
        # Probabilities describe the rounded draw, since that is what the caller gets.
        values = self._as_action(tf.where(greedy, self._mean, self._drawn(uniform, log_std)))
        return values, self._log_density(values, log_std)

    def _drawn(self, uniform: Tensor, log_std: Tensor) -> Tensor:
        return self._mean + tf.exp(log_std) * tf.math.ndtri(uniform)

    def _as_action(self, drawn: Tensor) -> Tensor:
        return tf.cast(drawn, tf.float32)

    def _log_density(self, actions: Tensor, log_std: Tensor) -> Tensor:
        offsets = tf.cast(actions, tf.float64) - self._mean
        standard = tf.math.multiply_no_nan(tf.exp(-log_std), offsets)
        return -tf.reduce_sum(0.5 * tf.square(standard) + log_std + HALF_LOG_TAU, 1)


def read_log_std(form: LogStd, layers: Layers) -> Function:
    """The log standard deviation in float64, as a function of the last hidden layer."""
    hidden, actions = layers.spec.actor_sizes[-2:]
    if form == "layer":
        layer = layers.dense("log_std", hidden, actions)
        return lambda inputs: tf.cast(layer(inputs), tf.float64)
    if form == "variable":
        stored = layers.bundle.weight("log_std", np.float32, actions)
        log_std = layers.graph.weight(stored.astype(np.float64))
        return lambda _: log_std
    stored = layers.bundle.weight("log_std", np.float32, hidden, actions)
    variances = layers.graph.weight(np.exp(2 * stored.astype(np.float64)))
    return lambda inputs: (
        0.5 * tf.math.log(tf.square(tf.cast(inputs, tf.float64)) @ variances + _LEAST_VARIANCE)
    )

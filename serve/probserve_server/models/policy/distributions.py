"""The two distributions of an action, in float64, with one row of parameters per observation.

`sample` takes uniform numbers [rows, actions], and returns the draws. `sample_tempered` also takes
a temperature and a greedy flag [rows, 1], and also returns the log-probability at that temperature.
"""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.draws import MAX_TEMPERATURE, MIN_TEMPERATURE
from probserve_server.models.normal import HALF_LOG_TAU


class Categorical:
    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        allowed = logits if mask is None else tf.where(mask, logits, np.float64(-np.inf))
        self._log_probs = tf.nn.log_softmax(allowed)
        terms = tf.math.multiply_no_nan(self._log_probs, tf.exp(self._log_probs))
        self.entropy = -tf.reduce_sum(terms, 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return tf.gather(self._log_probs, actions, batch_dims=1)

    def sample(self, uniform: Tensor) -> Tensor:
        return tf.argmax(_with_gumbel_noise(self._log_probs, uniform), 1)

    def sample_tempered(
        self, uniform: Tensor, temperature: Tensor, greedy: Tensor
    ) -> tuple[Tensor, Tensor]:
        tempered = tf.nn.log_softmax(
            self._log_probs / tf.clip_by_value(temperature, MIN_TEMPERATURE, MAX_TEMPERATURE)
        )
        noisy = _with_gumbel_noise(tempered, uniform)
        actions = tf.argmax(tf.where(greedy, self._log_probs, noisy), 1)
        return actions, tf.gather(tempered, actions, batch_dims=1)


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean = mean
        # Any overflow in the mean passes into the entropy, which is what the model checks.
        self._log_std = log_std + 0.0 * mean
        self.entropy = tf.reduce_sum(self._log_std + (HALF_LOG_TAU + 0.5), 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._log_density(actions, self._log_std)

    def sample(self, uniform: Tensor) -> Tensor:
        return tf.cast(self._drawn(uniform, self._log_std), tf.float32)

    def sample_tempered(
        self, uniform: Tensor, temperature: Tensor, greedy: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_std = self._log_std + 0.5 * tf.math.log(temperature)
        drawn = tf.where(greedy, self._mean, self._drawn(uniform, log_std))
        # Probabilities describe the rounded draw, since that is what the caller gets.
        values = tf.cast(drawn, tf.float32)
        return values, self._log_density(values, log_std)

    def _drawn(self, uniform: Tensor, log_std: Tensor) -> Tensor:
        return self._mean + tf.exp(log_std) * tf.math.ndtri(uniform)

    def _log_density(self, actions: Tensor, log_std: Tensor) -> Tensor:
        offsets = tf.cast(actions, tf.float64) - self._mean
        standard = tf.math.multiply_no_nan(tf.exp(-log_std), offsets)
        return -tf.reduce_sum(0.5 * tf.square(standard) + log_std + HALF_LOG_TAU, 1)


def _with_gumbel_noise(log_probs: Tensor, uniform: Tensor) -> Tensor:
    """See `noise.gumbel`."""
    return log_probs - tf.math.log(-tf.math.log(uniform))

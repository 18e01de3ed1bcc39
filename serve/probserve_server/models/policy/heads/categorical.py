"""One choice, by its logits."""

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.draws import MAX_TEMPERATURE, MIN_TEMPERATURE
from probserve_server.models.policy.heads.base import Distribution
from probserve_server.models.policy.heads.discrete import DiscreteHead, masked
from probserve_server.models.policy.heads.specs import CategoricalSpec
from probserve_server.models.policy.layers import Layers


class CategoricalHead(DiscreteHead):
    def __init__(self, head: CategoricalSpec, layers: Layers) -> None:
        super().__init__((layers.spec.actions,))
        self._alpha = head.alpha

    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        logits = output if self._alpha == 1 else output / self._alpha
        return Categorical(tf.nn.log_softmax(masked(logits, *extras)))


class Categorical(Distribution):
    def __init__(self, log_probs: Tensor, preference: Tensor | None = None) -> None:
        """Both are [rows, choices]. The greedy choice has the greatest `preference`, if given."""
        self._log_probs = log_probs
        self._preference = log_probs if preference is None else preference
        terms = tf.math.multiply_no_nan(log_probs, tf.exp(log_probs))
        self.probe = -tf.reduce_sum(terms, 1)
        self.facts = {"entropy": self.probe}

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
        actions = tf.argmax(tf.where(greedy, self._preference, noisy), 1)
        return actions, tf.gather(tempered, actions, batch_dims=1)


def _with_gumbel_noise(log_probs: Tensor, uniform: Tensor) -> Tensor:
    """See `noise.gumbel`."""
    return log_probs - tf.math.log(-tf.math.log(uniform))

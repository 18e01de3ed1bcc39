"""Several independent choices, as for a MultiDiscrete space."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.policy.heads.base import Distribution
from probserve_server.models.policy.heads.categorical import Categorical
from probserve_server.models.policy.heads.discrete import DiscreteHead, masked
from probserve_server.models.policy.heads.specs import MultiCategoricalSpec
from probserve_server.models.policy.layers import Layers


class MultiCategoricalHead(DiscreteHead):
    def __init__(self, head: MultiCategoricalSpec, layers: Layers) -> None:
        super().__init__(head.counts, parts=True)

    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        return MultiCategorical(masked(output, *extras), self.counts)


class MultiCategorical(Distribution):
    """Each part becomes a row of one `Categorical`, so more parts take no more operations."""

    def __init__(self, logits: Tensor, counts: tuple[int, ...]) -> None:
        self._parts = len(counts)
        choices = np.arange(max(counts))
        exists = choices < np.array(counts)[:, None]
        self._places = np.where(exists, np.cumsum((0, *counts[:-1]))[:, None] + choices, 0)
        padded = masked(tf.gather(logits, self._places, axis=1), exists)
        self._each = Categorical(tf.nn.log_softmax(tf.reshape(padded, (-1, len(choices)))))
        self.probe = self._summed(self._each.probe)
        self.facts = {"entropy": self.probe}

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._summed(self._each.log_prob(tf.reshape(actions, (-1,))))

    def sample(self, uniform: Tensor) -> Tensor:
        return self._by_row(self._each.sample(self._by_part(uniform)))

    def sample_tempered(
        self, uniform: Tensor, temperature: Tensor, greedy: Tensor
    ) -> tuple[Tensor, Tensor]:
        options = (tf.reshape(tf.tile(x, (1, self._parts)), (-1, 1)) for x in (temperature, greedy))
        actions, log_probs = self._each.sample_tempered(self._by_part(uniform), *options)
        return self._by_row(actions), self._summed(log_probs)

    def _by_part(self, rows: Tensor) -> Tensor:
        return tf.reshape(tf.gather(rows, self._places, axis=1), (-1, self._places.shape[1]))

    def _by_row(self, parts: Tensor) -> Tensor:
        return tf.reshape(parts, (-1, self._parts))

    def _summed(self, parts: Tensor) -> Tensor:
        return tf.reduce_sum(self._by_row(parts), 1)

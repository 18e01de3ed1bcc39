"""Several independent choices, as for a MultiDiscrete space."""

from collections.abc import Sequence

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.calls import Array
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
    """Parts of one size are worked out together, so more of them take no more operations."""

    def __init__(self, logits: Tensor, counts: tuple[int, ...]) -> None:
        starts = np.cumsum((0, *counts[:-1]))
        self._parts = [np.flatnonzero(np.equal(counts, count)) for count in sorted(set(counts))]
        self._groups = [
            _Group(logits, starts[parts, None] + np.arange(counts[parts[0]]))
            for parts in self._parts
        ]
        self.probe = tf.add_n([group.probe for group in self._groups])
        self.facts = {"entropy": self.probe}

    def log_prob(self, actions: Tensor) -> Tensor:
        pairs = zip(self._groups, self._parts, strict=True)
        return tf.add_n([g.log_prob(tf.gather(actions, parts, axis=1)) for g, parts in pairs])

    def sample(self, uniform: Tensor) -> Tensor:
        return self._in_order([group.sample(uniform) for group in self._groups])

    def sample_tempered(
        self, uniform: Tensor, temperature: Tensor, greedy: Tensor
    ) -> tuple[Tensor, Tensor]:
        drawn = (group.sample_tempered(uniform, temperature, greedy) for group in self._groups)
        actions, log_probs = zip(*drawn, strict=True)
        return self._in_order(actions), tf.add_n(log_probs)

    def _in_order(self, actions: Sequence[Tensor]) -> Tensor:
        return tf.gather(tf.concat(actions, 1), np.argsort(np.concatenate(self._parts)), axis=1)


class _Group(Distribution):
    """Each part is a row of one `Categorical`. `places` [parts, choices] are its columns."""

    def __init__(self, logits: Tensor, places: Array) -> None:
        self._places = places
        self._parts = len(places)
        self._each = Categorical(tf.nn.log_softmax(self._by_part(logits)))
        self.probe = self._summed(self._each.probe)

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

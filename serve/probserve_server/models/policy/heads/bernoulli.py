"""Independent flags, as for a MultiBinary space. A flag is a choice between 0 and 1."""

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.policy.heads.base import Distribution
from probserve_server.models.policy.heads.discrete import DiscreteHead, masked
from probserve_server.models.policy.heads.multi_categorical import MultiCategorical
from probserve_server.models.policy.heads.specs import BernoulliSpec
from probserve_server.models.policy.layers import Layers


class BernoulliHead(DiscreteHead):
    def __init__(self, head: BernoulliSpec, layers: Layers) -> None:
        super().__init__((2,) * layers.spec.actions, parts=True)

    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        pairs = tf.stack([tf.zeros_like(output), output], axis=2)
        logits = tf.reshape(pairs, (-1, sum(self.counts)))
        return MultiCategorical(masked(logits, *extras), self.counts)

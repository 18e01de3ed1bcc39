"""One discrete action for each observation, as ARS has. Its outputs are no logits or values."""

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.policy.heads.base import Distribution
from probserve_server.models.policy.heads.deterministic import Point
from probserve_server.models.policy.heads.discrete import DiscreteHead, masked
from probserve_server.models.policy.heads.specs import ArgmaxSpec
from probserve_server.models.policy.layers import Layers


class ArgmaxHead(DiscreteHead):
    has_temperature = False
    no_density = "a deterministic policy has no probabilities"

    def __init__(self, head: ArgmaxSpec, layers: Layers) -> None:
        super().__init__((layers.spec.actions,))
        self.facts = {}

    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        return Point(tf.argmax(masked(output, *extras), 1), tf.reduce_sum(output, 1))

"""A Discrete or MultiDiscrete observation: each code as a one-hot vector, side by side."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.encoders.base import Encoder
from probserve_server.models.policy.encoders.specs import DiscreteSpec, MultiDiscreteSpec
from probserve_server.models.policy.layers import Layers


class OneHotEncoder(Encoder):
    def __init__(self, part: DiscreteSpec | MultiDiscreteSpec, place: str, layers: Layers) -> None:
        self.row = part.row()
        self._counts = part.counts

    def read(self, payload: Payload | None) -> Array:
        return inputs.codes("given", payload, self._counts, "a whole number")

    def replayable(self, payload: Payload | None) -> Array:
        return self.read(payload) if self.row.counts else self.read(payload)[:, 0]

    def features(self, rows: Tensor, role: str) -> Tensor:
        part_of = np.repeat(np.arange(len(self._counts)), self._counts)
        code_of = np.concatenate([np.arange(count) for count in self._counts])
        return tf.cast(tf.equal(tf.gather(rows, part_of, axis=1), code_of), tf.float32)

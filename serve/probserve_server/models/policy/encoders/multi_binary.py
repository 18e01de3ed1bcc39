"""A MultiBinary observation: flags of any shape."""

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.encoders.base import Encoder
from probserve_server.models.policy.encoders.specs import MultiBinarySpec
from probserve_server.models.policy.layers import Layers


class MultiBinaryEncoder(Encoder):
    def __init__(self, part: MultiBinarySpec, place: str, layers: Layers) -> None:
        self.row = part.row()

    def read(self, payload: Payload | None) -> Array:
        return inputs.flags("given", self._flat(payload), self.row.width).view(np.uint8)

    def features(self, rows: Tensor, role: str) -> Tensor:
        return tf.cast(rows, tf.float32)

"""Real numbers of any shape, perhaps normalised."""

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import FileError
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.encoders.base import Encoder
from probserve_server.models.policy.encoders.nature_cnn import NatureCnn
from probserve_server.models.policy.encoders.specs import BoxSpec
from probserve_server.models.policy.layers import Layers


class BoxEncoder(Encoder):
    """Its rows are float64 [rows, width], so that a large offset is taken away exactly."""

    def __init__(self, part: BoxSpec, place: str, layers: Layers) -> None:
        self.part = part
        self.row = part.row()
        self.statistics = _read_statistics(part, f"observation.{place}", layers.bundle)
        """The mean and the scale, each [width]."""
        self._cnn = NatureCnn(part.shape, part.cnn, place, layers) if part.cnn else None
        self.flops = self._cnn.flops if self._cnn else 0

    def read(self, payload: Payload | None) -> Array:
        return inputs.finite_matrix("given", self._flat(payload), self.row.width)

    def features(self, rows: Tensor, role: str) -> Tensor:
        if self.statistics:
            rows = (rows - self.statistics[0]) / self.statistics[1]
        if clip := self.part.normalization and self.part.normalization.clip:
            rows = tf.clip_by_value(rows, -clip, clip)
        if self._cnn is None:
            return rows
        planes = tf.reshape(tf.cast(rows, tf.float32), (-1, *self.part.shape))
        return self._cnn(tf.transpose(planes, (0, 2, 3, 1)), role)


def _read_statistics(part: BoxSpec, prefix: str, bundle: Bundle) -> tuple[Array, Array] | None:
    if part.normalization is None:
        return None
    mean = bundle.weight(f"{prefix}mean", np.float64, part.width)
    variance = bundle.weight(f"{prefix}variance", np.float64, part.width)
    if variance.min() + part.normalization.epsilon <= 0:
        raise FileError("the observations' variance plus epsilon must be above 0")
    return mean, np.sqrt(variance + part.normalization.epsilon)

"""The network of Mnih et al. (2015): three convolutions and a dense layer, each with a ReLU.

It runs on TensorFlow's ordinary kernels, which XLA does not beat here, at any number of rows.
"""

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.policy.encoders.specs import CONVOLUTIONS, convolved_sides
from probserve_server.models.policy.layers import Layers


class NatureCnn:
    def __init__(self, shape: tuple[int, ...], features: int, place: str, layers: Layers) -> None:
        """`shape` is [channels, height, width]."""
        channels, height, width = shape
        kernels = []
        self.flops = 0
        for (filters, side, _), rows, columns in zip(
            CONVOLUTIONS, convolved_sides(height), convolved_sides(width), strict=True
        ):
            kernels.append((side, side, channels, filters))
            self.flops += 2 * rows * columns * side * side * channels * filters
            channels, self._flat = filters, rows * columns * filters
        self.flops += 2 * self._flat * features
        self._convolutions, self._dense = {}, {}
        for role in ("actor", "critic") if layers.spec.critic_encoder else ("actor",):
            name = f"{role}.encoder.{place}"
            self._convolutions[role] = [
                (
                    layers.weight(f"{name}conv.{index}.kernel", *kernel),
                    layers.weight(f"{name}conv.{index}.bias", kernel[-1]),
                )
                for index, kernel in enumerate(kernels)
            ]
            self._dense[role] = layers.dense(f"{name}linear", self._flat, features)

    def __call__(self, planes: Tensor, role: str) -> Tensor:
        """From float32 [rows, height, width, channels]. The dense layer reads that order too."""
        for (kernel, bias), (*_, stride) in zip(
            self._convolutions[role], CONVOLUTIONS, strict=True
        ):
            planes = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(planes, kernel, stride, "VALID"), bias))
        return tf.nn.relu(self._dense[role](tf.reshape(planes, (-1, self._flat))))

"""Dense layers and activations, from a bundle's tensors. They work in float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.policy.spec import Activation, PolicySpec, stored_type

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layers:
    """Where a policy's parts get their weights, while its graph is being built."""

    spec: PolicySpec
    bundle: Bundle
    graph: Graph

    def weight(self, name: str, *shape: int) -> Tensor:
        return self.graph.weight(self.bundle.weight(name, np.float32, *shape))

    def dense(self, name: str, inputs: int, outputs: int) -> Function:
        kernel = self.weight(f"{name}.kernel", inputs, outputs)
        bias = self.weight(f"{name}.bias", outputs)
        scalings = []
        for index, dtype in enumerate((self.spec.scalings or {}).get(name, ())):
            rows = self.bundle.weight(f"{name}.scaling.{index}", stored_type(dtype), 4, inputs)
            scalings.append([tf.cast(self.graph.weight(row), dtype) for row in rows])

        def layer(rows: Tensor) -> Tensor:
            # Each operation rounds as it did in training, so they must not be merged or reordered.
            for centre, divisor, gain, shift in scalings:
                rows = (tf.cast(rows, centre.dtype) - centre) / divisor * gain + shift
            return tf.nn.bias_add(tf.cast(rows, tf.float32) @ kernel, bias)

        return layer


class Mlp:
    """The layers `name.0`, `name.1` and so on. The last has no activation."""

    def __init__(
        self, name: str, sizes: Sequence[int], activations: Sequence[Activation], layers: Layers
    ) -> None:
        shapes = list(pairwise(sizes))
        self._layers = [layers.dense(f"{name}.{i}", *shape) for i, shape in enumerate(shapes)]
        self._functions = [_function(one, layers.spec.negative_slope) for one in activations]
        self.flops = sum(2 * inputs * outputs for inputs, outputs in shapes)
        """Floating-point operations per row."""

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The last hidden layer, and the output in float64."""
        for layer, function in zip(self._layers[:-1], self._functions, strict=True):
            rows = function(layer(rows))
        return rows, tf.cast(self._layers[-1](rows), tf.float64)


def _function(name: Activation, negative_slope: float | None) -> Function:
    if name == "leaky_relu" and negative_slope is not None:
        return lambda inputs: tf.nn.leaky_relu(inputs, negative_slope)
    if name == "gelu_tanh":
        return lambda inputs: tf.nn.gelu(inputs, approximate=True)
    if name == "mish":
        return lambda inputs: inputs * tf.tanh(tf.nn.softplus(inputs))
    function: Function = tf.identity if name == "linear" else getattr(tf.nn, name)
    return function

"""A policy's layers: observations in; the actor's output and the critic's value out."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import FileError
from probserve_server.models.policy.spec import PolicySpec


class Network:
    """The graph from `observations`, float64 [rows, inputs]. The layers work in float32."""

    def __init__(self, spec: PolicySpec, bundle: Bundle, graph: Graph) -> None:
        self._bundle = bundle
        self._graph = graph
        self._activation: Callable[[Tensor], Tensor] = (
            tf.identity if spec.activation == "linear" else getattr(tf.nn, spec.activation)
        )
        self.work = 0
        """Floating-point operations per row."""
        self.observations = graph.input(np.float64, None, spec.observations)
        inputs = tf.cast(self._normalized(spec), tf.float32)
        self.features, self.output = self._chain("actor", inputs, spec.actor_sizes)
        """The last hidden layer; and the logits or the mean, float64 [rows, actions]."""
        self.state_value: Tensor | None = None
        if spec.critic_sizes:
            self.state_value = tf.squeeze(self._chain("critic", inputs, spec.critic_sizes)[1], 1)

    def dense(self, name: str, inputs: Tensor, outputs: int) -> Tensor:
        kernel = self._bundle.weight(f"{name}.kernel", np.float32, inputs.shape[1], outputs)
        bias = self._bundle.weight(f"{name}.bias", np.float32, outputs)
        self.work += 2 * kernel.size
        return tf.nn.bias_add(inputs @ self._graph.weight(kernel), self._graph.weight(bias))

    def _chain(self, name: str, inputs: Tensor, sizes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        for index, (_, size) in enumerate(pairwise(sizes[:-1])):
            inputs = self._activation(self.dense(f"{name}.{index}", inputs, size))
        output = self.dense(f"{name}.{len(sizes) - 2}", inputs, sizes[-1])
        return inputs, tf.cast(output, tf.float64)

    def _normalized(self, spec: PolicySpec) -> Tensor:
        if spec.normalization is None:
            return self.observations
        mean = self._bundle.weight("observation.mean", np.float64, spec.observations)
        variance = self._bundle.weight("observation.variance", np.float64, spec.observations)
        variance = variance + spec.normalization.epsilon
        if variance.min() <= 0:
            raise FileError("the observations' variance plus epsilon must be above 0")
        scaled = (self.observations - mean) / np.sqrt(variance)
        clip = spec.normalization.clip
        return scaled if clip is None else tf.clip_by_value(scaled, -clip, clip)

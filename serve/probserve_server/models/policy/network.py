"""A policy's layers: observations in; the actor's output and the critic's value out."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import FileError
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import Activation, PolicySpec, stored_type

Function = Callable[[Tensor], Tensor]


class Dense:
    def __init__(
        self, name: str, shape: tuple[int, int], spec: PolicySpec, bundle: Bundle, graph: Graph
    ) -> None:
        self._kernel = graph.weight(bundle.weight(f"{name}.kernel", np.float32, *shape))
        self._bias = graph.weight(bundle.weight(f"{name}.bias", np.float32, shape[1]))
        self._scalings = []
        for index, dtype in enumerate((spec.scalings or {}).get(name, ())):
            rows = bundle.weight(f"{name}.scaling.{index}", stored_type(dtype), 4, shape[0])
            self._scalings.append([tf.cast(graph.weight(row), dtype) for row in rows])

    def __call__(self, inputs: Tensor) -> Tensor:
        # Each operation rounds as it did in training, so they must not be merged or reordered.
        for centre, divisor, gain, shift in self._scalings:
            inputs = (tf.cast(inputs, centre.dtype) - centre) / divisor * gain + shift
        return tf.nn.bias_add(tf.cast(inputs, tf.float32) @ self._kernel, self._bias)


@dataclass(frozen=True)
class Activations:
    features: Tensor
    """The actor's last hidden layer."""
    output: Tensor
    """The logits or the mean, float64 [rows, actions]."""
    state_value: Tensor | None
    """float64 [rows], if there is a critic."""


class ActorCritic:
    """Takes float64 [rows, inputs], and normalises them. The layers work in float32."""

    def __init__(self, spec: PolicySpec, bundle: Bundle, graph: Graph) -> None:
        functions = [_activation(name, spec.negative_slope) for name in spec.activations]
        self._actor_functions = functions[: len(spec.hidden)]
        self._critic_functions = functions[len(spec.hidden) :]
        self._actor, self._critic = (
            [Dense(f"{role}.{i}", s, spec, bundle, graph) for i, s in enumerate(pairwise(sizes))]
            for role, sizes in (("actor", spec.actor_sizes), ("critic", spec.critic_sizes))
        )
        self._input_type = tf.float64 if spec.scalings else tf.float32
        self._statistics = _read_statistics(spec, bundle)
        self._clip = spec.normalization.clip if spec.normalization else None
        shapes = (*pairwise(spec.actor_sizes), *pairwise(spec.critic_sizes))
        self.flops = sum(2 * inputs * outputs for inputs, outputs in shapes)
        """Floating-point operations per row."""

    def __call__(self, observations: Tensor) -> Activations:
        if self._statistics:
            observations = (observations - self._statistics[0]) / self._statistics[1]
        if self._clip:
            observations = tf.clip_by_value(observations, -self._clip, self._clip)
        inputs = tf.cast(observations, self._input_type)
        value = None
        if self._critic:
            value = tf.squeeze(_chain(self._critic, self._critic_functions, inputs)[1], 1)
        return Activations(*_chain(self._actor, self._actor_functions, inputs), value)


def _chain(layers: list[Dense], functions: list[Function], inputs: Tensor) -> tuple[Tensor, Tensor]:
    for layer, function in zip(layers[:-1], functions, strict=True):
        inputs = function(layer(inputs))
    return inputs, tf.cast(layers[-1](inputs), tf.float64)


def _activation(name: Activation, negative_slope: float | None) -> Function:
    if name == "leaky_relu" and negative_slope is not None:
        return lambda inputs: tf.nn.leaky_relu(inputs, negative_slope)
    if name == "gelu_tanh":
        return lambda inputs: tf.nn.gelu(inputs, approximate=True)
    if name == "mish":
        return lambda inputs: inputs * tf.tanh(tf.nn.softplus(inputs))
    function: Function = tf.identity if name == "linear" else getattr(tf.nn, name)
    return function


def _read_statistics(spec: PolicySpec, bundle: Bundle) -> tuple[Array, Array] | None:
    """The observations' mean and scale."""
    if spec.normalization is None:
        return None
    mean = bundle.weight("observation.mean", np.float64, spec.observations)
    variance = bundle.weight("observation.variance", np.float64, spec.observations)
    if variance.min() + spec.normalization.epsilon <= 0:
        raise FileError("the observations' variance plus epsilon must be above 0")
    return mean, np.sqrt(variance + spec.normalization.epsilon)

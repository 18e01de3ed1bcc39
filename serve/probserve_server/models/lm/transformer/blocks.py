"""The arithmetic of a layer, before and after its attention. All layers share these functions.

Activations are [numbers, tokens], since a product with few tokens is far quicker that way round.
"""

import math
from collections.abc import Callable

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.lm.transformer.spec import Activation, TransformerSpec

Weights = dict[str, Tensor]
"""By their names within a layer. A vector is a column, [numbers, 1]."""


def _gelu_tanh(x: Tensor) -> Tensor:
    """0.5 x (1 + tanh(u)) is x sigmoid(2 u), which takes fewer passes."""
    scale = 2 * math.sqrt(2 / math.pi)
    return x * tf.sigmoid(x * (tf.square(x) * (0.044715 * scale) + scale))


_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": lambda x: x * (tf.math.erf(x * math.sqrt(0.5)) * 0.5 + 0.5),
    "gelu_tanh": _gelu_tanh,
    "relu": tf.nn.relu,
    "silu": lambda x: x * tf.sigmoid(x),
}


class Blocks:
    def __init__(self, spec: TransformerSpec) -> None:
        self._spec = spec

    def before(self, weights: Weights, x: Tensor, turns: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The queries and entries of `Attention.attend`. `turns` are any cosines and sines."""
        spec = self._spec
        projected = _project(weights, "qkv", self.norm(weights, "attention_norm", x))
        heads = tf.reshape(projected, [spec.heads + 2 * spec.kv_heads, spec.head_size, -1])
        queries, entries = tf.split(heads, [spec.heads, 2 * spec.kv_heads])
        if spec.head_norm or turns:
            keys, values = tf.split(entries, 2)
            queries = self._position(weights, "query_norm", queries, turns)
            entries = tf.concat([self._position(weights, "key_norm", keys, turns), values], 0)
        width = spec.heads // spec.kv_heads * spec.head_size
        queries = tf.reshape(queries * spec.head_size**-0.5, [spec.kv_heads, width, -1])
        return tf.transpose(queries, [0, 2, 1]), tf.transpose(entries, [0, 2, 1])

    def after(self, weights: Weights, x: Tensor, attended: Tensor) -> Tensor:
        """The layer's output, from its input and its attention's result."""
        spec = self._spec
        attended = tf.reshape(tf.transpose(attended, [0, 2, 1]), [spec.heads * spec.head_size, -1])
        mixed = x + _project(weights, "attention_out", attended)
        source = self.norm(weights, "mlp_norm", x if spec.parallel_residual else mixed)
        inner, activate = _project(weights, "mlp_in", source), _ACTIVATIONS[spec.activation]
        if spec.gated:
            gates, inner = tf.split(inner, 2)
            return mixed + _project(weights, "mlp_out", activate(gates) * inner)
        return mixed + _project(weights, "mlp_out", activate(inner))

    def norm(self, weights: Weights, name: str, x: Tensor) -> Tensor:
        if self._spec.norm == "layer":
            x -= tf.reduce_mean(x, -2, keepdims=True)
        variance = tf.reduce_mean(tf.square(x), -2, keepdims=True)
        x = x * tf.math.rsqrt(variance + self._spec.norm_epsilon) * weights[f"{name}.scale"]
        return x + weights[f"{name}.bias"] if self._spec.norm == "layer" else x

    def _position(self, weights: Weights, norm: str, heads: Tensor, turns: list[Tensor]) -> Tensor:
        """Queries or keys, normed and rotated as the model has it."""
        heads = self.norm(weights, norm, heads) if self._spec.head_norm else heads
        return self._rotate(heads, *turns) if turns else heads

    def _rotate(self, heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        pairs = len(self._spec.rotary_frequencies)
        first, second, rest = tf.split(heads, [pairs, pairs, self._spec.head_size - 2 * pairs], 1)
        return tf.concat(
            [first * cosines - second * sines, second * cosines + first * sines, rest], 1
        )


def _project(weights: Weights, name: str, x: Tensor) -> Tensor:
    product = tf.matmul(weights[f"{name}.weight"], x)
    return product + weights[f"{name}.bias"] if f"{name}.bias" in weights else product

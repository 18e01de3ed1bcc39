"""Attention over the KV cache, which stays on the device. Its kernels take any shape."""

import numpy as np

from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.lm.transformer.spec import TransformerSpec

# Up to this many queries meet a group's keys one by one. As a matrix, they would have the keys
# repacked first, which takes longer.
_FEW_QUERIES = 12


class Attention:
    """Its `feeds` are the slot of each token of a pass, and then a `Layout`."""

    def __init__(self, spec: TransformerSpec, graph: Graph, slots: int) -> None:
        self._spec = spec
        # A slot has a row for each key head, and then one for each value head.
        rows = 2 * spec.kv_heads
        self._caches = [graph.scratch(slots * rows, spec.head_size) for _ in spec.layers]
        own, self._queries, self._places, seen, distances = self.feeds = [
            graph.input(np.int32, *[None] * axes) for axes in (1, 2, 1, 2, 3)
        ]
        heads = np.arange(rows, dtype=np.int32)
        self._written = own[None, :] * rows + heads[:, None]
        self._read = seen[None, :, None] * rows + heads.reshape(2, -1, 1, 1, 1)
        shared = spec.heads // spec.kv_heads
        groups, size, keys = tf.unstack(tf.shape(distances))
        stack = tf.where(size * shared <= _FEW_QUERIES, [size * shared, 1], [1, size * shared])
        self._grouped = tf.concat([[spec.kv_heads, groups], stack, [spec.head_size]], 0)
        self._flat = tf.constant([spec.kv_heads, -1, shared * spec.head_size])
        shape = tf.concat([[groups], stack, [keys]], 0)
        self._biases = {
            window: tf.reshape(tf.repeat(_bias(distances, window), shared, axis=1), shape)
            for window in {block.window for block in spec.layers}
        }

    def attend(self, layer: int, queries: Tensor, entries: Tensor) -> Tensor:
        """Stores a pass's keys and values, and returns what its queries make of the cache.

        `queries` and the result are [kv heads, tokens, the heads that share one x head size].
        `entries` are [2 x kv heads, tokens, head size].
        """
        cache = self._caches[layer].handle
        written = tf.raw_ops.ResourceScatterUpdate(
            resource=cache, indices=self._written, updates=entries
        )
        with tf.control_dependencies([written]):
            found = tf.raw_ops.ResourceGather(resource=cache, indices=self._read, dtype=tf.float32)
        keys, values = tf.unstack(found, 2)
        queries = tf.reshape(tf.gather(queries, self._queries, axis=1), self._grouped)
        scores = tf.matmul(queries, keys, transpose_b=True)
        weights = tf.nn.softmax(scores + self._biases[self._spec.layers[layer].window])
        return tf.gather(tf.reshape(tf.matmul(weights, values), self._flat), self._places, axis=1)


def _bias(distances: Tensor, window: int | None) -> Tensor:
    visible = distances >= 0 if window is None else (distances >= 0) & (distances < window)
    return tf.where(visible, 0.0, -np.inf)

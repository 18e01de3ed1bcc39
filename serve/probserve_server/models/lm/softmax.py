"""The output layer, a chunk of the vocabulary at a time.

Each chunk is a variable of its own, because XLA copies any slice that it takes of a larger one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.compute.xla import compiled, stored
from probserve_server.models.lm.chunks import SOFTMAX_CHUNK
from probserve_server.models.lm.lstm.spec import LstmSpec

BLOCK = 256
"""Words per block. A draw picks a block and then a word, so changing this changes every sample."""

# The bias of the words that fill up the last chunk. Minus infinity would make NaN of a block
# that has no real word.
_PADDING_BIAS = -1e30

# Below this many rows, weights x hidden is the quick way round; from it, hidden x weights is.
_MANY_ROWS = 192


class Lookups:
    """Sends each of some look-ups to its own chunk, and puts the answers back in order."""

    def __init__(self, chunk: Tensor, chunks: int) -> None:
        self._chunk = tf.cast(chunk, tf.int32)
        self._chunks = chunks

    def split(self, places: Tensor) -> Tensor:
        return tf.dynamic_partition(places, self._chunk, self._chunks)

    def join(self, answers: Sequence[Tensor]) -> Tensor:
        return tf.dynamic_stitch(self.split(tf.range(tf.size(self._chunk))), answers)


class Softmax:
    def __init__(self, spec: LstmSpec, bundle: Bundle, graph: Graph) -> None:
        self.chunk_words = min(SOFTMAX_CHUNK, -(-spec.words // BLOCK) * BLOCK)
        biases = bundle.weight("softmax.bias", np.float32, spec.words)
        self.chunks: list[tuple[Tensor, Tensor]] = []
        for index, start in enumerate(range(0, spec.words, SOFTMAX_CHUNK)):
            bias = biases[start : start + SOFTMAX_CHUNK, None]
            weights = bundle.weight(f"softmax.weights.{index}", np.float32, len(bias), spec.hidden)
            padding = ((0, self.chunk_words - len(bias)), (0, 0))
            bias = np.pad(bias, padding, constant_values=_PADDING_BIAS)
            self.chunks.append((graph.weight(np.pad(weights, padding)), graph.weight(bias)))
        self.padded_words = self.chunk_words * len(self.chunks)
        self.normalise = compiled(_normalise)

    def each_chunk(self, visit: Callable[[int, Tensor, Tensor], Any]) -> list[tuple[Tensor, ...]]:
        """Calls `visit(index, weights, bias)`, and returns each of its results for all chunks.

        Each chunk waits for the one before, so that only one chunk's temporaries ever exist.
        """
        results: list[Any] = []
        for index, (weights, bias) in enumerate(self.chunks):
            with tf.control_dependencies(results[-1] if results else []):
                results.append(visit(index, weights, bias))
        return list(zip(*results, strict=True))

    def log_probs(self, hidden: Tensor, rows: Tensor, words: Tensor) -> Tensor:
        """log p(words[i] | hidden[rows[i]]), in float64. `hidden` has a bucket's rows."""
        lookups = Lookups(words // self.chunk_words, len(self.chunks))
        word, height = words % self.chunk_words, tf.shape(hidden, tf.int64)[0]
        flat = tf.where(height >= _MANY_ROWS, rows * self.chunk_words + word, word * height + rows)
        places = lookups.split(flat)

        def visit(index: int, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
            logits, total = self.normalise(weights, bias, hidden)
            return tf.gather(logits, places[index]), total

        picked, totals = self.each_chunk(visit)
        logits = lookups.join(picked)
        normaliser = tf.reduce_logsumexp(tf.cast(tf.stack(totals), tf.float64), 0)
        return tf.cast(logits, tf.float64) - tf.gather(normaliser, rows)


def chunk_logits(weights: Tensor, bias: Tensor, hidden: Tensor) -> Tensor:
    """[chunk words, rows]."""
    return tf.matmul(weights, hidden, transpose_b=True) + bias


def _normalise(weights: Tensor, bias: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
    """A chunk's logits, flattened in the order of their product, and each row's log-sum-exp."""

    def summed(logits: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        # Otherwise XLA adds the bias a second time for the flat copy, in a slow loop.
        logits = stored(logits)
        top = tf.reduce_max(logits, axis, keepdims=True)
        total = tf.squeeze(top, axis) + tf.math.log(tf.reduce_sum(tf.exp(logits - top), axis))
        return tf.reshape(logits, [-1]), total

    return tf.cond(  # type: ignore[no-any-return]
        tf.shape(hidden)[0] >= _MANY_ROWS,
        lambda: summed(tf.matmul(hidden, weights, transpose_b=True) + tf.transpose(bias), 1),
        lambda: summed(chunk_logits(weights, bias, hidden), 0),
    )

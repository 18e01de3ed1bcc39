"""The output layer, a chunk of the vocabulary at a time.

Each chunk is a variable of its own, because XLA copies any slice that it takes of a larger one.
Hidden vectors are columns, [hidden, rows]: with few rows, the product is far quicker that way.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.compute.xla import compiled, stored
from probserve_server.models.calls import Array
from probserve_server.models.lm.chunks import SOFTMAX, SOFTMAX_CHUNK, chunk_rows

BLOCK = 256
"""Words per block. A draw picks a block and then a word, so changing this changes every sample."""

# The bias of the words that fill up the last chunk. Minus infinity would make NaN of a block
# that has no real word.
_PADDING_BIAS = -1e30

# Below this many rows, weights x hidden is the quick way round; from it, hidden x weights is.
_MANY_ROWS = 192

# A layer with fewer weights than this is no hot spot, and not worth the seconds of compiling.
_SMALL_WEIGHTS = 1 << 15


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
    def __init__(self, bundle: Bundle, graph: Graph, hidden: int, biases: Array) -> None:
        """`biases` is float32 [words]."""
        self.words, self.hidden = len(biases), hidden
        self.chunk_words = min(SOFTMAX_CHUNK, -(-self.words // BLOCK) * BLOCK)
        self.chunks: list[tuple[Tensor, Tensor]] = []
        for name, rows in chunk_rows(SOFTMAX, self.words).items():
            bias = biases[rows, None]
            weights = bundle.weight(name, np.float32, len(bias), hidden)
            padding = ((0, self.chunk_words - len(bias)), (0, 0))
            bias = np.pad(bias, padding, constant_values=_PADDING_BIAS)
            self.chunks.append((graph.weight(np.pad(weights, padding)), graph.weight(bias)))
        self.padded_words = self.chunk_words * len(self.chunks)
        self.is_compiled = len(self.chunks) > 1 or self.words * hidden >= _SMALL_WEIGHTS
        self.normalise = compiled(_normalise_either_way) if self.is_compiled else _normalise

    def each_chunk(self, visit: Callable[[int, Tensor, Tensor], Any]) -> list[tuple[Tensor, ...]]:
        """Calls `visit(index, weights, bias)`, and returns each of its results for all chunks.

        Each chunk waits for the one before, so that only one chunk's temporaries ever exist.
        """
        results: list[Any] = []
        for index, (weights, bias) in enumerate(self.chunks):
            with tf.control_dependencies(results[-1] if results else []):
                results.append(visit(index, weights, bias))
        return list(zip(*results, strict=True))

    def score(
        self, hidden: Tensor, rows: Tensor, words: Tensor, top: Tensor | None = None
    ) -> dict[str, Tensor]:
        """For each word after column rows[i] of `hidden`: its float64 `log_prob`, and `is_greedy`.

        With `top`, also `likeliest` of each column.
        """
        lookups = Lookups(words // self.chunk_words, len(self.chunks))
        word, height = words % self.chunk_words, tf.shape(hidden, tf.int64)[1]
        by_row = tf.logical_and(self.is_compiled, height >= _MANY_ROWS)
        places = lookups.split(
            tf.where(by_row, rows * self.chunk_words + word, word * height + rows)
        )

        def visit(index: int, weights: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
            logits, highest, total = self.normalise(weights, bias, hidden)
            results = tf.gather(logits, places[index]), highest, total
            return results if top is None else (*results, *tf.math.top_k(as_rows(logits), top))

        def as_rows(flat: Tensor) -> Tensor:
            shape = tf.where(by_row, [-1, self.chunk_words], [self.chunk_words, -1])
            return tf.transpose(tf.reshape(flat, shape), tf.where(by_row, [0, 1], [1, 0]))

        picked, highest, totals, *best = self.each_chunk(visit)
        logits = lookups.join(picked)
        normaliser = tf.reduce_logsumexp(tf.cast(tf.stack(totals), tf.float64), 0)
        return {
            "log_prob": tf.cast(logits, tf.float64) - tf.gather(normaliser, rows),
            "is_greedy": logits >= tf.gather(tf.reduce_max(tf.stack(highest), 0), rows),
            **({} if top is None else self.likeliest(best[0], best[1], top, normaliser)),
        }

    def likeliest(
        self, logits: Sequence[Tensor], words: Sequence[Tensor], top: Tensor, normaliser: Tensor
    ) -> dict[str, Tensor]:
        """`top_token_ids` and `top_log_probs` [rows, top], from each chunk's `top` best."""
        best, places = tf.math.top_k(tf.concat(logits, 1), top)
        chunk = places // top
        ids = tf.gather(tf.concat(words, 1), places, batch_dims=1) + chunk * self.chunk_words
        return {
            "top_token_ids": tf.cast(ids, tf.int64),
            "top_log_probs": tf.cast(best, tf.float64) - normaliser[:, None],
        }


def chunk_logits(weights: Tensor, bias: Tensor, hidden: Tensor) -> Tensor:
    """[chunk words, rows]."""
    return tf.matmul(weights, hidden) + bias


def _normalise(weights: Tensor, bias: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    return _summed(chunk_logits(weights, bias, hidden), 0)


def _normalise_either_way(weights: Tensor, bias: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    # Without `stored`, XLA adds the bias a second time for the flat copy, in a slow loop.
    def by_row() -> tuple[Tensor, ...]:
        product = tf.matmul(stored(tf.transpose(hidden)), weights, transpose_b=True)
        return _summed(stored(product + tf.transpose(bias)), 1)

    return tf.cond(  # type: ignore[no-any-return]
        tf.shape(hidden)[1] >= _MANY_ROWS,
        by_row,
        lambda: _summed(stored(chunk_logits(weights, bias, hidden)), 0),
    )


def _summed(logits: Tensor, axis: int) -> tuple[Tensor, ...]:
    """A chunk's logits, flattened as they lie; and each row's highest, and its log-sum-exp."""
    top = tf.reduce_max(logits, axis, keepdims=True)
    total = tf.math.log(tf.reduce_sum(tf.exp(logits - top), axis))
    return tf.reshape(logits, [-1]), tf.squeeze(top, axis), tf.squeeze(top, axis) + total

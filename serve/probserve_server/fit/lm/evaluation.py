"""Held-out perplexity under the full softmax, with each sentence from a zero state, as served."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.fit.lm import network
from probserve_server.fit.lm.corpus import Corpus
from probserve_server.fit.lm.network import EMBEDDING, SOFTMAX, SOFTMAX_BIAS, Weights
from probserve_server.models.lm.chunks import SOFTMAX_CHUNK
from probserve_server.models.lm.lstm.spec import LstmSpec

_ROWS = 64
_STEPS = 4


class Perplexity(NamedTuple):
    overall: float
    known: float
    """Without the unknown words, which are all one likely token."""


class Evaluation:
    def __init__(self, spec: LstmSpec, corpus: Corpus) -> None:
        self._spec = spec
        self._boundary = corpus.vocabulary.boundary
        self._unknown = corpus.vocabulary.unknown
        ids = corpus.held_out.ids
        self._unknowns = int(np.count_nonzero(ids == self._unknown))
        self.unknown_share = self._unknowns / max(1, int(np.count_nonzero(ids != self._boundary)))
        """Of the held-out words."""
        self._sentences = sorted(np.split(corpus.held_out.ids, corpus.held_out.ends[:-1]), key=len)
        self._read = tf.function(partial(_read, spec), autograph=False)

    def perplexity(self, weights: Weights) -> Perplexity:
        total = known = 0.0
        for first in range(0, len(self._sentences), _ROWS):
            group = self._sentences[first : first + _ROWS]
            steps = math.ceil(len(group[-1]) / _STEPS) * _STEPS
            ids, scored = (
                np.full((steps + 1, _ROWS), self._boundary),
                np.zeros((steps, _ROWS), bool),
            )
            for row, sentence in enumerate(group):
                ids[1 : len(sentence) + 1, row], scored[: len(sentence), row] = sentence, True
            state = tf.zeros([_ROWS, self._spec.state])
            for step in range(0, steps, _STEPS):
                log_probs, state = self._read(weights, ids[step : step + _STEPS + 1], state)
                found, counts = log_probs.numpy(), scored[step : step + _STEPS].ravel()
                is_known = ids[step + 1 : step + _STEPS + 1].ravel() != self._unknown
                total += found[counts].sum(dtype=float)
                known += found[counts & is_known].sum(dtype=float)
        tokens = sum(map(len, self._sentences))
        means = total / tokens, known / (tokens - self._unknowns)
        return Perplexity(*(math.exp(min(-mean, 700)) for mean in means))


def _read(spec: LstmSpec, weights: Weights, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of each of `ids` [steps + 1, rows] but the first, and the last state."""
    hidden, state = network.unroll(spec, weights, tf.gather(weights[EMBEDDING], ids[:-1]), state)
    hidden, targets = tf.reshape(hidden, [-1, spec.hidden]), tf.reshape(ids[1:], [-1])
    matrix, bias = weights[SOFTMAX], weights[SOFTMAX_BIAS]

    def add_chunk(start: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        words = slice(start, start + SOFTMAX_CHUNK)
        logits = tf.matmul(hidden, matrix[words], transpose_b=True) + bias[words]
        return words.stop, tf.reduce_logsumexp([total, tf.reduce_logsumexp(logits, 1)], 0)

    start = (0, tf.fill(targets.shape, -np.inf))
    _, total = tf.while_loop(lambda at, _: at < spec.words, add_chunk, start, parallel_iterations=1)
    right = tf.reduce_sum(hidden * tf.gather(matrix, targets), 1) + tf.gather(bias, targets)
    return right - total, state

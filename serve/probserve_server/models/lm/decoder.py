"""A language model's three programs: read prefixes, score words, and draw the next word."""

from collections.abc import Sequence

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import tf
from probserve_server.compute.xla import Buckets
from probserve_server.models import noise
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.lm.lstm.network import Lstm
from probserve_server.models.lm.lstm.spec import LstmSpec
from probserve_server.models.lm.prefixes import Piece, PrefixTree
from probserve_server.models.lm.sampler import Sampler, SamplingParams
from probserve_server.models.lm.softmax import BLOCK, Softmax

STEP_PREFIXES = 512

# With an output layer this large, padding costs more than compiling further sizes does.
_LARGE_OUTPUT = 1 << 23
# A draw holds its whole logits for one step, since truncation needs a second look at them.
_DRAW_LOGITS_BYTES = 104 << 20

SAMPLING_PARAMS = np.dtype(
    [("inverse_temperature", "f4"), ("greedy", "?"), ("top_k", "f4"), ("top_p", "f4")], align=True
)
"""How one sequence draws. A `top_k` or `top_p` of 0 is none."""


class Decoder:
    """Its methods run on the stepping thread."""

    def __init__(self, spec: LstmSpec, bundle: Bundle, graph: Graph) -> None:
        self.state_size = spec.state
        self._hidden_size = spec.hidden
        self._graph = graph
        self._lstm = Lstm(spec, bundle, graph)
        self._softmax = Softmax(spec, bundle, graph)
        self._sampler = Sampler(self._softmax)
        large = spec.words * spec.hidden >= _LARGE_OUTPUT
        self._score_sizes = Buckets(
            (1, 8, 16, 32, 48, *range(64, STEP_PREFIXES + 1, 32))
            if large
            else (16, 64, 192, STEP_PREFIXES)
        )
        most = max(1, _DRAW_LOGITS_BYTES // (4 * self._softmax.padded_words))
        sizes = (1, 4, 8, 16, 24, 32, 48, 64) if large else (1, 16, 128)
        self._draw_sizes = Buckets(size for size in sizes if size <= most)
        self.step_streams = self._draw_sizes.largest
        self._build_reading()
        self._build_drawing()
        self._build_warming()

    def cut(self, trees: Sequence[tuple[PrefixTree, int]]) -> Piece:
        return Piece.cut(trees, self.state_size)

    def read(self, piece: Piece) -> None:
        piece.finish(self._read(*_tree_feeds(piece))["states"])

    def score(self, piece: Piece, rows: Array, words: Array) -> Array:
        """Reads the piece, and returns log p(words[i] | the prefix in row rows[i] of it)."""
        distinct, which = np.unique(rows, return_inverse=True)
        outputs = self._score(*_tree_feeds(piece), self._score_sizes.pad(distinct), which, words)
        piece.finish(outputs["states"])
        return outputs["log_probs"]  # type: ignore[no-any-return]

    def draw(self, states: Array, tokens: Array, keys: Array, params: Array) -> Outputs:
        """Each sequence reads its token and draws the next. Results may have extra rows."""
        pad = self._draw_sizes.pad
        truncated = np.flatnonzero(params["top_k"] + params["top_p"])
        bounds = np.stack([params["top_k"], params["top_p"]], axis=1)[truncated]
        inverse_temperature = pad(params["inverse_temperature"])
        inverse_temperature = np.where(inverse_temperature > 0, inverse_temperature, np.float32(1))
        gumbel = noise.gumbel(keys, BLOCK + self._sampler.blocks)
        return self._draw(
            pad(states),
            pad(tokens),
            inverse_temperature,
            pad(params["greedy"]),
            pad(gumbel),
            truncated,
            bounds,
        )

    def warm_up(self) -> None:
        """Compiles every size. One chunk is enough for that, since all chunks share the code."""
        for sizes, program in (
            (self._score_sizes, self._warm_score),
            (self._draw_sizes, self._warm_draw),
        ):
            for size in sizes:
                program(sizes.pad(np.zeros((size, self._hidden_size), np.float32)))

    def _build_reading(self) -> None:
        graph = self._graph
        known = graph.input(np.float32, None, self.state_size)
        tokens, parents, ends, kept, scored, rows, words = (
            graph.input(np.int64, None) for _ in range(7)
        )
        table = self._lstm.read_tree(known, tokens, parents, ends)
        feeds = [known, tokens, parents, ends, kept]
        outputs = {"states": tf.gather(table, kept)}
        self._read = graph.program(feeds, outputs)
        log_probs = self._softmax.log_probs(
            tf.gather(self._lstm.hidden(table), scored), rows, words
        )
        self._score = graph.program(
            [*feeds, scored, rows, words], outputs | {"log_probs": log_probs}
        )

    def _build_drawing(self) -> None:
        graph = self._graph
        states, tokens = graph.input(np.float32, None, self.state_size), graph.input(np.int64, None)
        params = SamplingParams(
            inverse_temperature=graph.input(np.float32, None),
            greedy=graph.input(bool, None),
            gumbel=graph.input(np.float64, None, BLOCK + self._sampler.blocks),
            truncated=graph.input(np.int64, None),
            bounds=graph.input(np.float32, None, 2),
        )
        advanced = self._lstm.advance(states, tokens)
        outputs = self._sampler.choose(self._lstm.hidden(advanced), params)
        feeds = [states, tokens, *vars(params).values()]
        self._draw = graph.program(feeds, outputs | {"states": advanced})

    def _build_warming(self) -> None:
        graph = self._graph
        hidden = graph.input(np.float32, None, self._hidden_size)
        chunk = self._softmax.chunks[0]
        total = self._softmax.normalise(*chunk, hidden)[1]
        tops = self._sampler.weigh(*chunk, hidden, tf.ones_like(hidden[:, 0]))[1]
        self._warm_score = graph.program([hidden], {"total": total})
        self._warm_draw = graph.program([hidden], {"tops": tops})


def _tree_feeds(piece: Piece) -> tuple[Array, ...]:
    return piece.known, piece.tokens, piece.parents, piece.ends, piece.kept

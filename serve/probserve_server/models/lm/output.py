"""The programs that turn hidden vectors into scores and draws, whichever network made them."""

import numpy as np

from probserve_server.compute.graph import Graph
from probserve_server.compute.tensorflow import tf
from probserve_server.compute.xla import Buckets
from probserve_server.models import noise
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.lm.sampler import Sampler, SamplingParams
from probserve_server.models.lm.softmax import BLOCK, FEW_ROWS, Softmax

STEP_TOKENS = 512
"""The most that a step reads of texts and prompts."""

MAX_TOP = BLOCK
"""The most alternatives that can be listed for a token. No chunk has fewer words."""

TOP_RESULTS = ("top_token_ids", "top_log_probs")

# With an output layer this large, padding costs more than compiling further sizes does.
_LARGE_OUTPUT = 1 << 23
# A draw holds its whole logits for one step, since truncation needs a second look at them.
_DRAW_LOGITS_BYTES = 104 << 20

SAMPLING_PARAMS = np.dtype(
    [("inverse_temperature", "f4"), ("greedy", "?"), ("top_k", "f4"), ("top_p", "f4")], align=True
)
"""How one sequence draws. A `top_k` or `top_p` of 0 is none."""


class OutputLayer:
    """`hidden` is float32 [rows, hidden]. Its methods run on the stepping thread."""

    def __init__(self, softmax: Softmax, graph: Graph) -> None:
        self._softmax = softmax
        self._sampler = Sampler(softmax)
        large = softmax.words * softmax.hidden >= _LARGE_OUTPUT
        self._score_sizes = Buckets(
            (1, 4, 8, 16, 32, 48, *range(64, STEP_TOKENS + 1, 32))
            if large
            else (16, 64, 192, STEP_TOKENS)
        )
        most = max(1, _DRAW_LOGITS_BYTES // (4 * softmax.padded_words))
        sizes = (1, 4, 8, 16, 24, 32, 48, 64) if large else (1, 16, 128)
        self._draw_sizes = Buckets(size for size in sizes if size <= most)
        self.step_streams = self._draw_sizes.largest
        self._build_scoring(graph)
        self._build_drawing(graph)
        self._build_warming(graph)

    def score(self, hidden: Array, rows: Array, words: Array, top: int) -> Outputs:
        """For each word, after hidden[rows[i]]: `log_prob` and `is_greedy`.

        Any `TOP_RESULTS` are by row, and come with each word's `row`. A batch may have very many
        words after a few rows, most of them from calls that want no alternatives.
        """
        feeds = _columns(self._score_sizes.pad(hidden)), rows, words
        if not top:
            return (self._score_few if len(hidden) <= FEW_ROWS else self._score_many)(*feeds)
        return self._score_with_top(*feeds, np.array(top, np.int32)) | {"row": rows}

    def draw(self, hidden: Array, keys: Array, params: Array, top: int) -> Outputs:
        """What `Sampler.choose` gives. Results may have extra rows."""
        pad = self._draw_sizes.pad
        truncated = np.flatnonzero(params["top_k"] + params["top_p"])
        bounds = np.stack([params["top_k"], params["top_p"]], axis=1)[truncated]
        inverse_temperature = pad(params["inverse_temperature"])
        inverse_temperature = np.where(inverse_temperature > 0, inverse_temperature, np.float32(1))
        gumbel = pad(noise.gumbel(keys, BLOCK + self._sampler.blocks))
        columns, greedy = _columns(pad(hidden)), pad(params["greedy"])
        feeds = columns, inverse_temperature, greedy, gumbel, truncated, bounds
        return self._draw_with_top(*feeds, np.array(top, np.int32)) if top else self._draw(*feeds)

    def warm_up(self) -> None:
        """Compiles every size. One chunk is enough for that, since all chunks share the code."""
        few = [size for size in self._score_sizes if size <= FEW_ROWS]
        all_sizes = few, list(self._score_sizes), list(self._draw_sizes)
        for sizes, program in zip(all_sizes, self._warming, strict=True):
            for size in sizes:
                program(np.zeros((self._softmax.hidden, size), np.float32))

    def _build_scoring(self, graph: Graph) -> None:
        hidden = graph.input(np.float32, self._softmax.hidden, None)
        feeds = [hidden, graph.input(np.int64, None), graph.input(np.int64, None)]
        score, few, many = (
            self._softmax.score,
            self._softmax.normalise_few,
            self._softmax.normalise_many,
        )
        self._score_few = graph.program(feeds, score(few, *feeds))
        self._score_many = graph.program(feeds, score(many, *feeds))
        with_top = [*feeds, graph.input(np.int32)]
        self._score_with_top = graph.program(with_top, score(many, *with_top))

    def _build_drawing(self, graph: Graph) -> None:
        hidden, top = graph.input(np.float32, self._softmax.hidden, None), graph.input(np.int32)
        params = SamplingParams(
            inverse_temperature=graph.input(np.float32, None),
            greedy=graph.input(bool, None),
            gumbel=graph.input(np.float64, None, BLOCK + self._sampler.blocks),
            truncated=graph.input(np.int64, None),
            bounds=graph.input(np.float32, None, 2),
        )
        feeds = [hidden, *vars(params).values()]
        drawn, likeliest = self._sampler.choose(hidden, params, top)
        self._draw = graph.program(feeds, drawn)
        self._draw_with_top = graph.program([*feeds, top], drawn | likeliest)

    def _build_warming(self, graph: Graph) -> None:
        hidden = graph.input(np.float32, self._softmax.hidden, None)
        chunk = self._softmax.chunks[0]
        results = (
            self._softmax.normalise_few(*chunk, hidden),
            self._softmax.normalise_many(*chunk, hidden),
            self._sampler.weigh(*chunk, hidden, tf.ones_like(hidden[0])),
        )
        self._warming = [graph.program([hidden], {"tops": result[1]}) for result in results]


def _columns(rows: Array) -> Array:
    return np.ascontiguousarray(rows.T)

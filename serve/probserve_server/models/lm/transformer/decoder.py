"""The Transformer as a decoder. A state is a `Prefix`, and what the cache has is not read again."""

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.errors import SetupError
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.output import STEP_TOKENS, TOP_RESULTS, OutputLayer
from probserve_server.models.lm.prefixes import Piece
from probserve_server.models.lm.softmax import Softmax
from probserve_server.models.lm.transformer.cache import SCORE, Prefix, PrefixCache, with_ancestors
from probserve_server.models.lm.transformer.layout import lay_out
from probserve_server.models.lm.transformer.network import Network
from probserve_server.models.lm.transformer.spec import TransformerSpec

_PREFIX_BYTES = 1024  # A prefix and its place in the cache, as Python objects.
_LEAST_SLOTS = 2  # What warming up needs.

_PASS_TOKENS = 2 * STEP_TOKENS
# A pass's tokens x the tokens that they follow x heads. It bounds the memory of attention.
_PASS_SCORES = 1 << 22


class TransformerDecoder(Decoder):
    state_bytes = 8

    def __init__(self, spec: TransformerSpec, bundle: Bundle, graph: Graph) -> None:
        self.context = spec.context
        self.token_flops = 2 * spec.weights_per_token
        numbers = 2 * len(spec.layers) * spec.kv_heads * spec.head_size + spec.hidden
        self.cache_token_bytes = 4 * numbers + _PREFIX_BYTES
        # A GPU counts the numbers of a layer's cache in int32.
        most = (2**31 - 1) // (2 * spec.kv_heads * spec.head_size)
        self.cache_tokens = min(graph.cache_bytes // self.cache_token_bytes, most)
        if self.cache_tokens < _LEAST_SLOTS:
            raise SetupError(
                f"a token takes {self.cache_token_bytes:,} bytes of the KV cache, which has only "
                f"{graph.cache_bytes:,} (--max-kv-cache-bytes)"
            )
        self._pass_pairs = _PASS_SCORES // spec.heads
        self._cache = PrefixCache(self.cache_tokens)
        self._is_writing = False
        self.start = np.array([self._cache.root])
        softmax = Softmax(bundle, graph, spec.hidden, np.zeros(spec.words, np.float32))
        self.output = OutputLayer(softmax, graph)
        self._network = Network(spec, bundle, graph, softmax, self.cache_tokens)

    def read(self, piece: Piece) -> Array:
        return self._read(piece)[piece.kept]

    def score(self, piece: Piece, places: Array, words: Array, top: int) -> tuple[Array, Outputs]:
        prefixes = self._read(piece)
        return prefixes[piece.kept], self._score(prefixes[places], words, top)

    def hidden(self, states: Array) -> Array:
        return np.array([prefix.hidden for prefix in states])

    def cached(self, state: Array, token: int) -> Array | None:
        found = None if self._is_writing else self._cache.get(state[0], token)
        return None if found is None else np.array([found])

    def warm_up(self) -> None:
        super().warm_up()
        self._network.warm_up()

    def _read(self, piece: Piece) -> Array:
        """The prefix that ends with each of the piece's tokens."""
        if self._is_writing:  # A pass failed or was interrupted, so some slots hold anything.
            self._cache.clear()
        self._is_writing = True
        known, prefixes = piece.known.tolist(), list[Prefix]()
        for link, token in zip(piece.parents.tolist(), piece.tokens.tolist(), strict=True):
            prefixes.append(self._cache.extend(known[~link] if link < 0 else prefixes[link], token))
        self._compute(prefixes)
        self._is_writing = False
        return np.array(prefixes)

    def _compute(self, wanted: list[Prefix]) -> None:
        """Reads those that the cache lacks, and any of their ancestors that it has evicted."""
        needed = with_ancestors(wanted)
        if len(needed) > self._cache.slots and len(wanted) > 1:
            self._compute(wanted[: len(wanted) // 2])
            self._compute(wanted[len(wanted) // 2 :])
        elif new := self._cache.admit(list(needed)):
            self._run_passes(new)

    def _run_passes(self, new: list[Prefix]) -> None:
        layout = lay_out(new) if len(new) <= _PASS_TOKENS else None
        if layout is None or (layout.distances.size > self._pass_pairs and len(new) > 1):
            self._run_passes(new[: len(new) // 2])
            self._run_passes(new[len(new) // 2 :])
            return
        tokens, positions, slots = np.array(
            [(p.token, p.length - 1, p.slot) for p in new], np.int32
        ).T
        for prefix, row in zip(
            new, self._network.run(tokens, positions, slots, layout), strict=True
        ):
            prefix.hidden = row.copy()

    def _score(self, prefixes: Array, words: Array, top: int) -> Outputs:
        """A prefix remembers the word last scored after it, with its likeliest alternative.

        So a prompt that is scored again, before another ending, costs next to nothing.
        """
        pairs = list(zip(prefixes.tolist(), words.tolist(), strict=True))
        if top > 1:
            return self._score_afresh(pairs, top)
        scores = np.array([prefix.score for prefix, _ in pairs], SCORE)
        missing = np.flatnonzero((scores["word"] != words) | (scores["top"] < top))
        if len(missing):
            scores["word"][missing], scores["top"][missing] = words[missing], top
            for name, values in self._score_afresh([pairs[i] for i in missing], top).items():
                scores[name][missing] = values.ravel()
            for index, score in zip(missing.tolist(), scores[missing].tolist(), strict=True):
                pairs[index][0].score = score
        tops = {name: scores[name][:, None] for name in TOP_RESULTS if top}
        return {"log_prob": scores["log_prob"], "is_greedy": scores["is_greedy"], **tops}

    def _score_afresh(self, pairs: list[tuple[Prefix, int]], top: int) -> Outputs:
        distinct: dict[Prefix, int] = {}
        rows, words = np.array([(distinct.setdefault(p, len(distinct)), w) for p, w in pairs]).T
        return self.output.score(self.hidden(np.array(list(distinct))), rows, words, top)

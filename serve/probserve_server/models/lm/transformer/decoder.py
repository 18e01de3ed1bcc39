"""The Transformer as a decoder. A state is a `Prefix`, and what the cache has is not read again."""

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.errors import SetupError
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.output import STEP_TOKENS, OutputLayer
from probserve_server.models.lm.prefixes import Piece
from probserve_server.models.lm.softmax import Softmax
from probserve_server.models.lm.transformer.cache import Prefix, PrefixCache, with_ancestors
from probserve_server.models.lm.transformer.layout import lay_out
from probserve_server.models.lm.transformer.network import Network
from probserve_server.models.lm.transformer.recall import recall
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
        self._hidden = np.empty((self.cache_tokens, spec.hidden), np.float32)
        """By slot: what the output layer sees of its prefix."""
        self._is_writing = False
        self.start = np.array([self._cache.root])
        softmax = Softmax(bundle, graph, spec.hidden, np.zeros(spec.words, np.float32))
        self.output = OutputLayer(softmax, graph)
        self._network = Network(spec, bundle, graph, softmax, self.cache_tokens)

    def read(self, piece: Piece) -> Array:
        prefixes = self._extend(piece)
        self._compute(prefixes)
        return np.array(prefixes)[piece.kept]

    def score(self, piece: Piece, places: Array, words: Array, top: int) -> tuple[Array, Outputs]:
        prefixes = self._extend(piece)
        firsts: dict[Prefix, int] = {}  # Calls in one step may have prefixes in common.
        places = np.array([firsts.setdefault(prefixes[place], place) for place in places.tolist()])
        hidden = self._compute(prefixes)

        def score(chosen: Array | slice) -> Outputs:
            distinct, rows = np.unique(places[chosen], return_inverse=True)
            return self.output.score(hidden[distinct], rows, words[chosen], top)

        states = np.array(prefixes)
        scores = score(slice(None)) if top > 1 else recall(states[places], words, top, score)
        return states[piece.kept], scores

    def hidden(self, states: Array) -> Array:
        return self._compute(states.tolist())

    def cached(self, state: Array, token: int) -> Array | None:
        found = None if self._is_writing else self._cache.get(state[0], token)
        return None if found is None else np.array([found])

    def warm_up(self) -> None:
        super().warm_up()
        self._network.warm_up()

    def _extend(self, piece: Piece) -> list[Prefix]:
        """The prefix that ends with each of the piece's tokens."""
        known, prefixes = piece.known.tolist(), list[Prefix]()
        for link, token in zip(piece.parents.tolist(), piece.tokens.tolist(), strict=True):
            prefixes.append(self._cache.extend(known[~link] if link < 0 else prefixes[link], token))
        return prefixes

    def _compute(self, wanted: list[Prefix]) -> Array:
        """Their hidden vectors. It reads those that the cache lacks, and any evicted ancestors."""
        needed = with_ancestors(wanted)
        if len(needed) > self._cache.slots and len(wanted) > 1:
            return np.concatenate([self._compute(half) for half in _halves(wanted)])
        if self._is_writing:  # A pass failed or was interrupted, so some slots hold anything.
            self._cache.clear()
        self._is_writing = True
        if new := self._cache.admit(list(needed)):
            self._run_passes(new)
        self._is_writing = False
        return self._hidden[[prefix.slot for prefix in wanted]]

    def _run_passes(self, new: list[Prefix]) -> None:
        layout = lay_out(new) if len(new) <= _PASS_TOKENS else None
        if layout is None or (layout.distances.size > self._pass_pairs and len(new) > 1):
            for half in _halves(new):
                self._run_passes(half)
            return
        rows = [(prefix.token, prefix.length - 1, prefix.slot) for prefix in new]
        tokens, positions, slots = np.array(rows, np.int32).T
        self._hidden[slots] = self._network.run(tokens, positions, slots, layout)


def _halves(prefixes: list[Prefix]) -> tuple[list[Prefix], list[Prefix]]:
    return prefixes[: len(prefixes) // 2], prefixes[len(prefixes) // 2 :]

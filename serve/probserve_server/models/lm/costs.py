"""What a call to a language model will take, from its token counts alone."""

import math

from probserve_server.models.base import Cost
from probserve_server.models.calls import SAMPLE, Call
from probserve_server.models.draws import draws_per_row
from probserve_server.models.lm.decoder import STEP_PREFIXES
from probserve_server.models.lm.lstm.spec import LstmSpec
from probserve_server.models.lm.lstm.vocabulary import count_tokens
from probserve_server.models.lm.sampling import read_max_tokens

# In an answer.
_TOKEN_BYTES = 24
_ROW_BYTES = 80

# In a job, as Python objects: a node of its prefix tree, a row of its results, and a step's draws.
_NODE_STATE_BYTES = 400
_ROW_STATE_BYTES = 400
_STEP_STATE_BYTES = 1024


class CostModel:
    def __init__(self, spec: LstmSpec, word_bytes: int, step_streams: int) -> None:
        """`word_bytes` is the longest word's length, and `step_streams` the draws in one step."""
        self._word_bytes = word_bytes + 1
        self._step_streams = step_streams
        self._state_bytes = 4 * spec.state
        weights, inputs = spec.words * spec.hidden, spec.embedding
        for layer in spec.layers:
            weights += layer.cell * (4 * inputs + 5 * layer.projection)
            inputs = layer.projection
        self._token_flops = 2 * weights

    def estimate(self, call: Call, enough: int) -> Cost:
        rows, tokens = (1, 0) if call.given is None else count_tokens("given", call.given, enough)
        if call.method == SAMPLE:
            return self._sample(call, rows, tokens)
        return self._score(call, rows, tokens, enough)

    def _score(self, call: Call, contexts: int, context_tokens: int, enough: int) -> Cost:
        rows, scored = count_tokens("values", call.values, enough)
        ends = call.options.get("end", [True])
        scored += rows * ends[0] if len(ends) == 1 else sum(ends)
        tokens = scored + context_tokens
        return Cost(
            rows=max(tokens, rows, contexts),
            flops=tokens * self._token_flops,
            state_bytes=self._reading_bytes(tokens) + _ROW_STATE_BYTES * rows,
            answer_bytes=_TOKEN_BYTES * scored + _ROW_BYTES * rows,
        )

    def _sample(self, call: Call, prompts: int, prompt_tokens: int) -> Cost:
        draws, length = prompts * draws_per_row(call.options), read_max_tokens(call.options)
        steps = length * math.ceil(draws / self._step_streams)
        running = 2 * min(draws, self._step_streams) * self._state_bytes
        made = _STEP_STATE_BYTES * steps + _ROW_STATE_BYTES * draws
        tokens = draws * length + prompt_tokens
        return Cost(
            rows=tokens,
            flops=tokens * self._token_flops,
            state_bytes=self._reading_bytes(prompt_tokens) + running + made,
            answer_bytes=(_TOKEN_BYTES + self._word_bytes) * draws * length + _ROW_BYTES * draws,
        )

    def _reading_bytes(self, tokens: int) -> int:
        return _NODE_STATE_BYTES * tokens + min(tokens, STEP_PREFIXES) * self._state_bytes

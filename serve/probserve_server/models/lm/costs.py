"""What a call to a language model will take, from its token counts alone."""

import math
from typing import NamedTuple

from probserve_server.models import inputs
from probserve_server.models.base import Cost
from probserve_server.models.calls import SAMPLE, TEXT_BYTES, Call
from probserve_server.models.draws import draws_per_row
from probserve_server.models.lm import options
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.output import STEP_TOKENS
from probserve_server.models.lm.rows import count_tokens
from probserve_server.models.lm.tokenizer import Tokenizer
from probserve_server.models.lm.windows import context_exceeded, windows

# In an answer, beside any text.
_TOKEN_BYTES = 27
_ROW_BYTES = 140

# In a job, as Python objects: a node of its prefix tree, a row of its results, a step's draws, and
# an alternative to a token.
_NODE_STATE_BYTES = 400
_ROW_STATE_BYTES = 600
_STEP_STATE_BYTES = 1024
_TOP_STATE_BYTES = 56


class DrawPlan(NamedTuple):
    max_tokens: list[int]
    """For each prompt."""
    width: int
    """How many draws run at a time."""
    cache_tokens: int


class CostModel:
    """A call takes half of the cache at most, unless one of its sequences needs more."""

    def __init__(self, tokenizer: Tokenizer, decoder: Decoder) -> None:
        self._tokenizer = tokenizer
        self._decoder = decoder
        self._word_bytes = tokenizer.longest_bytes + len(tokenizer.separator)

    def estimate(self, call: Call, enough: int) -> Cost:
        given = [0] if call.given is None else count_tokens("given", call.given, enough)
        if call.method == SAMPLE:
            return self._sample(call, given)
        return self._score(call, given, count_tokens("values", call.values, enough), enough)

    def plan_draws(self, call: Call, contexts: list[int]) -> DrawPlan:
        """From the length of each prompt, as the model reads it."""
        n, longest, context = draws_per_row(call.options), max(contexts), self._decoder.context
        lengths = options.read_max_tokens(call.options, contexts, context)
        row, length = contexts.index(longest), max(lengths)
        read = longest + lengths[row] - 1
        if context and read > context:
            problem = f"has {longest:,} tokens, and max_tokens is {lengths[row]:,}"
            raise context_exceeded("given", row, problem, read, context)

        def cache_tokens(width: int) -> int:
            prompts = min(len(contexts), math.ceil((width - 1) / n) + 1)
            return prompts * longest + width * (length - 1)

        width = min(n * len(contexts), self._decoder.output.step_streams)
        while width > 1 and cache_tokens(width) > self._decoder.cache_tokens / 2 > 0:
            width -= 1
        return DrawPlan(lengths, width, cache_tokens(width) if width > 1 else read)

    def _score(self, call: Call, given: list[int], values: list[int], enough: int) -> Cost:
        rows = len(values)
        ends = call.options.get("end", [True])
        scored = sum(values) + (rows * ends[0] if len(ends) == 1 else sum(ends))
        tokens, held = scored + sum(given), 0
        if self._decoder.context and max(tokens, rows, len(given)) <= enough:
            longest, read_again = self._measure_rows(call, given, values, self._decoder.context)
            tokens += read_again
            held = max(longest, min(tokens, longest + STEP_TOKENS, self._decoder.cache_tokens // 2))
        result_bytes, answer_bytes = self._result_bytes(call, scored, rows)
        return Cost(
            rows=max(tokens, rows, len(given)),
            flops=tokens * self._decoder.token_flops,
            state_bytes=self._reading_bytes(tokens) + result_bytes,
            answer_bytes=answer_bytes,
            cache_bytes=held * self._decoder.cache_token_bytes,
        )

    def _measure_rows(
        self, call: Call, given: list[int], values: list[int], context: int
    ) -> tuple[int, int]:
        """The most tokens that one row reads at once, and how many its windows read again."""
        inputs.require_rows("given", len(given), "values", len(values))
        ends = options.read_ends(call.options, len(values))
        stride = options.read_stride(call.options, context)
        contexts = self._contexts(call, "given", given) * (len(values) // len(given))
        if call.as_prompt:
            values = [length - 1 for length in self._contexts(call, "values", values)]
        longest = again = 0
        for row, (before, length, end) in enumerate(zip(contexts, values, ends, strict=True)):
            read = before + length + end - 1
            longest = max(longest, min(read, context))
            if read > context and not stride:
                problem = f"has {read:,} tokens to read, and there is no `stride` to slide a window"
                raise context_exceeded("values", row, problem, read, context)
            if read > context:
                again += sum(w.first - w.begin for w in windows(before, read + 1, context, stride))
        return longest, again

    def _sample(self, call: Call, given: list[int]) -> Cost:
        plan = self.plan_draws(call, self._contexts(call, "given", given))
        draws = len(given) * draws_per_row(call.options)
        drawn = sum(plan.max_tokens) * draws_per_row(call.options)
        steps = max(plan.max_tokens) * math.ceil(draws / plan.width)
        running = 2 * plan.width * self._decoder.state_bytes + _STEP_STATE_BYTES * steps
        result_bytes, answer_bytes = self._result_bytes(call, drawn, draws)
        tokens = drawn + sum(given)
        return Cost(
            rows=tokens,
            flops=tokens * self._decoder.token_flops,
            state_bytes=self._reading_bytes(sum(given)) + running + result_bytes,
            answer_bytes=answer_bytes + self._word_bytes * drawn,
            cache_bytes=plan.cache_tokens * self._decoder.cache_token_bytes,
        )

    def _contexts(self, call: Call, field: str, lengths: list[int]) -> list[int]:
        """How many tokens `Tokenizer.context` makes of each row."""
        if call.as_prompt and self._decoder.context and (rows := getattr(call, field)) is not None:
            return [len(self._tokenizer.context(list(ids), True)) for ids in rows]
        return [max(1, length + self._tokenizer.adds_start) for length in lengths]

    def _reading_bytes(self, tokens: int) -> int:
        return _NODE_STATE_BYTES * tokens + min(tokens, STEP_TOKENS) * self._decoder.state_bytes

    def _result_bytes(self, call: Call, tokens: int, rows: int) -> tuple[int, int]:
        """In the job, and in the answer."""
        top = options.read_top(call.options, self._tokenizer.size)
        in_job = (TEXT_BYTES + _TOP_STATE_BYTES * top) * tokens + _ROW_STATE_BYTES * rows
        in_answer = (_TOKEN_BYTES + self._word_bytes) * (1 + top) * tokens
        return in_job, in_answer + _ROW_BYTES * rows * (1 + bool(top))

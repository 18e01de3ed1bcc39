"""Tokenising a call's text, as a job of its own.

A subword tokenizer takes too long for the event loop, and a text's length says little about its
tokens. So the text is admitted by its size, and the call then starts again, with ids and at its
exact cost.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from probserve_server.models import inputs
from probserve_server.models.base import Cost, Job, Runner
from probserve_server.models.calls import Call, Texts, TokenIds
from probserve_server.models.lm.rows import EncodedTexts, as_rows
from probserve_server.models.lm.transformer.tokenizer import Subwords

_STEP_CHARACTERS = 1 << 16

# So that far too much text is refused unread, it counts as a token for this many characters. A
# `given` that is tokenised again before each value is not read again, and so counts for less.
_CHARACTERS_PER_TOKEN, _REPEATED_CHARACTERS_PER_TOKEN = 16, 64

# For each byte of text: its ids as Python objects, and what the library takes while it works.
_ID_BYTES = 48
_WORKING_BYTES = 256


def has_text(call: Call) -> bool:
    return isinstance(call.values, Texts) or isinstance(call.given, Texts)


class EncodeRunner(Runner):
    max_batch_size = _STEP_CHARACTERS
    flops = 2e4
    """The operations that a core could have done in a character's time."""
    is_preliminary = True

    def __init__(self, tokenizer: Subwords) -> None:
        self.tokenizer = tokenizer

    def estimate(self, call: Call) -> Cost:
        fields = [rows for rows in (call.values, call.given) if isinstance(rows, Texts)]
        stems, spaces = _repeated(call)
        characters = _characters(call) + spaces
        tokens = characters // _CHARACTERS_PER_TOKEN + stems // _REPEATED_CHARACTERS_PER_TOKEN
        size = max(call.size + 3 * spaces, characters)
        longest = sum(max(map(len, rows), default=0) for rows in fields)
        at_once = min(size + 4 * stems, 4 * (longest + _STEP_CHARACTERS))
        return Cost(
            rows=max(tokens, *map(len, fields)),
            flops=(characters + stems) * self.flops,
            state_bytes=_ID_BYTES * size + _WORKING_BYTES * at_once,
            answer_bytes=0,
        )

    def step(self, jobs: Sequence["EncodeJob"]) -> None:
        for job in jobs:
            job.advance()


class EncodeJob(Job):
    """Its generators yield between steps."""

    runner: EncodeRunner

    def __init__(self, runner: EncodeRunner, call: Call) -> None:
        self.runner = runner
        self._tokenizer = runner.tokenizer
        given = Texts() if call.given is None else as_rows("given", call.given)
        values = Texts() if call.values is None else as_rows("values", call.values)
        if len(given) and len(values):
            inputs.require_rows("given", len(given), "values", len(values))
        self.size = _characters(call) + sum(_repeated(call))
        self.step_size = max(1, min(self.size, _STEP_CHARACTERS))
        self._work = self._encode_call(call)

    def advance(self) -> None:
        next(self._work, None)

    def _encode_call(self, call: Call) -> Iterator[None]:
        given, values = call.given, call.values
        contexts, encoded = TokenIds(), EncodedTexts()
        if isinstance(given, Texts) and isinstance(values, Texts):
            yield from self._encode_pairs(given, values, contexts, encoded)
        elif isinstance(given, Texts):
            yield from self._encode_alone(given, contexts)
        elif isinstance(values, Texts):
            rows = TokenIds([[]]) if given is None else as_rows("given", given)
            goes_on = [list(ids[:2]) not in ([], [self._tokenizer.start]) for ids in rows]
            yield from self._encode_after_ids(goes_on * (len(values) // len(rows)), values, encoded)
        self.sequel = dataclasses.replace(
            call, given=contexts or call.given, values=encoded or call.values
        )

    def _encode_alone(self, texts: list[str], ids: TokenIds) -> Iterator[None]:
        return _in_steps(
            lambda span: self._tokenizer.encode(texts[span]), list(map(len, texts)), ids
        )

    def _encode_pairs(
        self, given: Texts, values: Texts, contexts: TokenIds, encoded: EncodedTexts
    ) -> Iterator[None]:
        """A value's tokens are those after `given`'s own, unless a token spans the join."""
        encode, repeats = self._tokenizer.encode, len(values) // len(given)
        stems = [text.rstrip() for text in given]
        yield from self._encode_alone(stems, contexts)
        spaces = [text[len(stem) :] for text, stem in zip(given, stems, strict=True)]
        texts = list(map(str.__add__, spaces * repeats, values))
        befores, owns = stems * repeats, contexts * repeats

        def encode_span(span: slice) -> list[list[int]]:
            wholes = encode(list(map(str.__add__, befores[span], texts[span])))
            return [
                whole[len(own) :] if whole[: len(own)] == own else self._tokenizer.encode_rest(text)
                for whole, own, text in zip(wholes, owns[span], texts[span], strict=True)
            ]

        lengths = [len(before) + len(text) for before, text in zip(befores, texts, strict=True)]
        yield from _in_steps(encode_span, lengths, encoded)
        encoded.sizes = [len(text.encode()) for text in texts]

    def _encode_after_ids(
        self, goes_on: list[bool], values: Texts, encoded: EncodedTexts
    ) -> Iterator[None]:
        """`goes_on` says of each value whether there are tokens before it."""
        tokenizer = self._tokenizer

        def encode_span(span: slice) -> list[list[int]]:
            if not any(goes_on[span]):
                return tokenizer.encode(values[span])
            rows = zip(values[span], goes_on[span], strict=True)
            return [
                tokenizer.encode_rest(t) if rest else tokenizer.encode([t])[0] for t, rest in rows
            ]

        yield from _in_steps(encode_span, list(map(len, values)), encoded)
        encoded.sizes = [len(text.encode()) for text in values]


def _in_steps(
    encode: Callable[[slice], list[list[int]]], lengths: list[int], ids: list[list[int]]
) -> Iterator[None]:
    """Adds all rows to `ids`. Every row counts for something, so that a step stays short."""
    start = total = 0
    for row, length in enumerate(lengths, 1):
        total += length + 16
        if total >= _STEP_CHARACTERS:
            ids += encode(slice(start, row))
            start, total = row, 0
            yield
    ids += encode(slice(start, None))


def _characters(call: Call) -> int:
    return sum(sum(map(len, rows)) for rows in (call.values, call.given) if isinstance(rows, Texts))


def _repeated(call: Call) -> tuple[int, int]:
    """The characters of one `given` for all values: before its trailing whitespace, and of that."""
    if isinstance(call.given, Texts) and isinstance(call.values, Texts) and len(call.given) == 1:
        stem, rows = len(call.given[0].rstrip()), len(call.values)
        return stem * rows, (len(call.given[0]) - stem) * rows
    return 0, 0

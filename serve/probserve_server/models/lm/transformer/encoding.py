"""Tokenising a call's text, as a job of its own.

A subword tokenizer takes too long for the event loop, and a text's length says little about its
tokens. So the text is admitted by its size, and the call then starts again, with ids and at its
exact cost.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from probserve_server.models import inputs
from probserve_server.models.base import Cost, Job, Runner
from probserve_server.models.calls import Call, Texts, TokenIds
from probserve_server.models.lm.rows import EncodedTexts, as_rows
from probserve_server.models.lm.tokenizer import Tokenizer

_STEP_CHARACTERS = 1 << 16

# Text counts as a token for this many characters at least, so that far too much is refused unread.
_CHARACTERS_PER_TOKEN = 16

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

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def estimate(self, call: Call) -> Cost:
        fields = [rows for rows in (call.values, call.given) if isinstance(rows, Texts)]
        characters = sum(sum(map(len, rows)) for rows in fields)
        longest = sum(max(map(len, rows), default=0) for rows in fields)
        size = max(call.size, characters)
        at_once = min(size, 4 * (longest + _STEP_CHARACTERS))
        return Cost(
            rows=max(characters // _CHARACTERS_PER_TOKEN, *map(len, fields)),
            flops=characters * self.flops,
            state_bytes=_ID_BYTES * size + _WORKING_BYTES * at_once,
            answer_bytes=0,
        )

    def step(self, jobs: Sequence["EncodeJob"]) -> None:
        for job in jobs:
            job.advance()


class EncodeJob(Job):
    runner: EncodeRunner

    def __init__(self, runner: EncodeRunner, call: Call) -> None:
        self.runner = runner
        self._encode = runner.tokenizer.encode
        given = Texts() if call.given is None else as_rows("given", call.given)
        values = Texts() if call.values is None else as_rows("values", call.values)
        if len(given) and len(values):
            inputs.require_rows("given", len(given), "values", len(values))
        lengths = [
            sum(map(len, rows)) if isinstance(rows, Texts) else 0 for rows in (given, values)
        ]
        self.size = lengths[1] + lengths[0] * (max(1, len(values)) if len(given) == 1 else 1)
        self.step_size = max(1, min(self.size, _STEP_CHARACTERS))
        self._work = self._encode_call(dataclasses.replace(call))

    def advance(self) -> None:
        next(self._work, None)

    def _encode_call(self, call: Call) -> Iterator[None]:
        """Yields between steps."""
        given, values = call.given, call.values
        if isinstance(given, Texts):
            is_joined = isinstance(values, Texts)
            call.given = contexts = TokenIds()
            stems = [text.rstrip() for text in given] if is_joined else given
            yield from self._encode_all(stems, contexts)
        if isinstance(values, Texts):
            call.values = encoded = EncodedTexts()
            if isinstance(given, Texts):
                repeats = len(values) // len(given)
                spaces = [text[len(stem) :] for text, stem in zip(given, stems, strict=True)]
                values = Texts(map(str.__add__, spaces * repeats, values))
                yield from self._encode_after(stems * repeats, contexts * repeats, values, encoded)
            else:
                yield from self._encode_all(values, encoded)
            encoded.sizes = [len(text.encode()) for text in values]
        self.sequel = call

    def _encode_all(self, texts: Sequence[str], ids: list[list[int]]) -> Iterator[None]:
        for span in _steps(list(map(len, texts))):
            ids += self._encode(texts[span])
            if span.stop < len(texts):
                yield

    def _encode_after(
        self, stems: list[str], contexts: list[list[int]], values: list[str], ids: list[list[int]]
    ) -> Iterator[None]:
        """A value's tokens are those that follow its stem's own, unless a token spans the join."""
        for span in _steps([len(a) + len(b) for a, b in zip(stems, values, strict=True)]):
            wholes = self._encode(list(map(str.__add__, stems[span], values[span])))
            for whole, own, value in zip(wholes, contexts[span], values[span], strict=True):
                ids += [whole[len(own) :]] if whole[: len(own)] == own else self._encode([value])
            if span.stop < len(values):
                yield


def _steps(lengths: list[int]) -> Iterator[slice]:
    """Runs of rows that fill a step. Every row counts for something, so that runs stay short."""
    start = total = 0
    for row, length in enumerate(lengths, 1):
        total += length + 16
        if total >= _STEP_CHARACTERS or row == len(lengths):
            yield slice(start, row)
            start, total = row, 0

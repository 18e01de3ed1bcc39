"""A completion's answer, whole or as events. It is made in pieces, as its caller reads it."""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from probserve_server.models.calls import Outputs
from probserve_server.transport.codecs.completions import spans
from probserve_server.transport.codecs.completions.request import Completion
from probserve_server.transport.codecs.completions.spans import Span, Tokens
from probserve_server.transport.codecs.json.writing import dumps

_CELLS_PER_PIECE = 2048

Pieces = Iterator[bytes]


class Response:
    """A prompt's `n` choices are adjacent, so a choice's index is its row in Sample's results."""

    def __init__(
        self, completion: Completion, separator: str, version: int, scored: Outputs | None
    ) -> None:
        """`separator` is the model's, and `scored` the results of the completion's Score."""
        self._completion = completion
        self._separator = separator
        self._scored = scored
        self._choices = range(completion.n * len(completion.prompts))
        self._head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": f"{completion.model.partition(':')[0]}:{version}",
        }

    def whole(self, drawn: Outputs | None) -> Pieces:
        yield _opened(self._head | {"usage": self._usage(drawn)}, "choices") + b"["
        for index, echo in self._echoes():
            yield b"," * bool(index)
            if drawn is None:
                yield from self._choice(index, [echo], "length")
                continue
            tokens, start = Tokens.of_row(drawn, index), len(echo.text)
            text, lead = drawn["values"][index], self._lead(index)
            draw = spans.of_text(text, tokens, start, lead, self._separator)
            has_ended = drawn["finished"][index] or drawn["stopped"][index]
            yield from self._choice(index, [echo, draw], "stop" if has_ended else "length")
        yield b"]}"

    def _echoes(self) -> Iterator[tuple[int, Span]]:
        """Each choice's index, and what comes before its draw."""
        completion, echo = self._completion, spans.EMPTY
        for index in self._choices:
            row, draw = divmod(index, completion.n)
            if self._scored and completion.echo and not draw:
                tokens = Tokens.of_row(self._scored, row)
                echo = spans.of_prompt(completion.prompts[row], tokens, self._separator)
            yield index, echo

    def _lead(self, index: int) -> str:
        prompt = self._completion.prompts[index // self._completion.n]
        return spans.lead_after(prompt, self._separator)

    def _choice(self, index: int, parts: Sequence[Span], finish_reason: str | None) -> Pieces:
        text = "".join(span.text for span in parts)
        yield _opened({"index": index, "text": text, "finish_reason": finish_reason}, "logprobs")
        if (alternatives := self._completion.logprobs) is None:
            yield b"null}"
            return
        columns = {
            "tokens": [token for span in parts for token in span.spellings()],
            "token_logprobs": [number for span in parts for number in span.tokens.log_probs],
            "text_offset": [offset for span in parts for offset in span.offsets],
        }
        yield _opened(columns, "top_logprobs")
        places = chain.from_iterable(span.alternatives() for span in parts)
        yield from _listed(places, _CELLS_PER_PIECE // (alternatives + 1) + 1)
        yield b"}}"

    def _usage(self, drawn: Outputs | None) -> dict[str, int]:
        """A prompt counts once, however many choices it has."""
        read = made = 0
        if drawn is not None:
            read = int(drawn["given_tokens"][:: self._completion.n].sum())
            made = sum(map(len, drawn["token_ids"]))
        if self._scored is not None:
            read = sum(map(len, self._scored["token_ids"]))
        return {"prompt_tokens": read, "completion_tokens": made, "total_tokens": read + made}


class EventResponse(Response):
    """Server-sent events of one choice each: `start`, any number of `tokens`, and `end`."""

    def start(self) -> Pieces:
        self._lengths: dict[int, int] = {}
        """Of each unfinished choice: the characters that have been sent."""
        self._begun: set[int] = set()
        """The choices whose draws have some text."""
        for index, echo in self._echoes():
            self._lengths[index] = len(echo.text)
            if self._completion.echo:
                yield from self._event(index, echo, None)

    def tokens(self, reported: Iterable[Outputs]) -> Pieces:
        for token in reported:
            index, text = token["row"], "" if token["finished"] else token["text"]
            lead = self._separator if index in self._begun else self._lead(index)
            span = spans.of_text(text, Tokens.of_report(token), self._lengths[index], lead, "")
            self._lengths[index] += len(span.text)
            if text:
                self._begun.add(index)
            if has_ended := token["finished"] or token["stopped"]:
                del self._lengths[index]
            yield from self._event(index, span, "stop" if has_ended else None)

    def end(self, drawn: Outputs | None) -> Pieces:
        for index in self._lengths:
            yield from self._event(index, spans.EMPTY, "length")
        if self._completion.include_usage:
            yield b"data: %b\n\n" % dumps(self._head | {"choices": [], "usage": self._usage(drawn)})
        yield b"data: [DONE]\n\n"

    def _event(self, index: int, span: Span, finish_reason: str | None) -> Pieces:
        head = self._head | ({"usage": None} if self._completion.include_usage else {})
        yield b"data: %b[" % _opened(head, "choices")
        yield from self._choice(index, [span], finish_reason)
        yield b"]}\n\n"


def _opened(members: dict[str, Any], last: str) -> bytes:
    """An object, up to where the value of one more member would begin."""
    return b'%b,"%b":' % (dumps(members)[:-1], last.encode())


def _listed(items: Iterator[Any], per_piece: int) -> Pieces:
    yield b"["
    for number, block in enumerate(iter(lambda: list(islice(items, per_piece)), [])):
        yield b"," * bool(number) + dumps(block)[1:-1]
    yield b"]"

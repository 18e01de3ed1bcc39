"""Tokens in a row, placed in the text of their choice.

OpenAI's tokens spell the text when they are laid end to end, so here an LSTM's words carry the
space before them. Offsets count characters, from the start of the choice's text.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from probserve_server.models.calls import Array, Outputs

_WORD = re.compile(r"\s?\S+")
_TOP = ("top_token_ids", "top_log_probs", "top_tokens")


class Top(NamedTuple):
    """The k likeliest tokens at each place. `texts` is flat, and the others are [tokens, k]."""

    ids: Array
    log_probs: Array
    texts: Sequence[str]


class Tokens(NamedTuple):
    ids: list[int]
    log_probs: list[float]
    texts: Sequence[str]
    top: Top | None

    @classmethod
    def of_row(cls, outputs: Outputs, row: int) -> "Tokens":
        top = Top(*(outputs[name][row] for name in _TOP)) if "top_tokens" in outputs else None
        ids, log_probs = outputs["token_ids"][row], outputs["token_log_probs"][row]
        return cls(ids.tolist(), log_probs.tolist(), outputs["tokens"][row], top)

    @classmethod
    def of_report(cls, token: Outputs) -> "Tokens":
        top = None
        if "top_tokens" in token:
            ids, log_probs, texts = (token[name] for name in _TOP)
            top = Top(np.array([ids]), np.array([log_probs]), texts)
        return cls([token["token_id"]], [token["log_prob"]], [token["text"]], top)

    def candidates(self, place: int) -> list[tuple[str, float]]:
        """The texts and log-probabilities of the likeliest tokens there, and of the chosen one."""
        found = {}
        if self.top is not None:
            ids, k = self.top.ids[place].tolist(), self.top.ids.shape[1]
            texts = self.top.texts[place * k : (place + 1) * k]
            log_probs = self.top.log_probs[place].tolist()
            found = dict(zip(ids, zip(texts, log_probs, strict=True), strict=True))
        # Callers look the chosen token up by its text, and compare its number for equality.
        found[self.ids[place]] = self.texts[place], self.log_probs[place]
        return list(found.values())


class Span(NamedTuple):
    text: str
    tokens: Tokens
    offsets: list[int]
    lead: str
    """What stands before its first token."""
    separator: str
    """What stands before each of the others."""

    def spellings(self) -> list[str]:
        return [self._spelled(place, text) for place, text in enumerate(self.tokens.texts)]

    def alternatives(self) -> Iterator[dict[str, float] | None]:
        """For each place: log-probabilities by text, or None if the token follows nothing."""
        for place, log_prob in enumerate(self.tokens.log_probs):
            yield None if math.isnan(log_prob) else self._alternatives_at(place)

    def _alternatives_at(self, place: int) -> dict[str, float]:
        found: dict[str, float] = {}
        for text, log_prob in self.tokens.candidates(place):
            found.setdefault(self._spelled(place, text), log_prob)  # The likelier keeps the key.
        return found

    def _spelled(self, place: int, text: str) -> str:
        return text and (self.separator if place else self.lead) + text


EMPTY = Span("", Tokens([], [], [], None), [], "", "")


def of_prompt(prompt: str | list[int], tokens: Tokens, separator: str) -> Span:
    """A text stays as it was sent, unless the tokenizer has rewritten it."""
    text = separator.join(tokens.texts)
    if isinstance(prompt, str) and separator:
        starts = [word.start() for word in _WORD.finditer(prompt)]
        return Span(prompt, tokens, starts, "", separator)
    if isinstance(prompt, str) and prompt.endswith(text):  # Some drop a leading space.
        return of_text(text, tokens, len(prompt) - len(text), "", "")._replace(text=prompt)
    return of_text(text, tokens, 0, "", separator)


def of_text(text: str, tokens: Tokens, start: int, lead: str, separator: str) -> Span:
    """Tokens beyond `text`, which are the closing one or a stop string's, lie at its end."""
    span = Span(text and lead + text, tokens, [], lead, separator)
    starts = accumulate(map(len, span.spellings()), initial=0)
    return span._replace(offsets=[start + min(at, len(span.text)) for at in starts][:-1])


def lead_after(prompt: str | list[int], separator: str) -> str:
    """What goes before a draw, so that the prompt and the completion make up the whole text."""
    is_open = not prompt or (isinstance(prompt, str) and prompt[-1].isspace())
    return "" if is_open else separator

"""A whole file's perplexity, with what a reader must know before trusting it."""

import math
from collections.abc import Iterator

import numpy as np

import probserve
from probserve._printing import HIGH_UNKNOWN_SHARE
from probserve_server.cli.batches import Batch
from probserve_server.models.lm.lstm.vocabulary import SENTENCE_MARKS

_MOSTLY = 0.5


def unknown_warning(share: float, words: str = "words") -> str | None:
    if share <= HIGH_UNKNOWN_SHARE:
        return None
    return (
        f"Warning: {share:.0%} of the {words} are unknown to the model. "
        "They all count as one likely token, so the perplexity is too low"
    )


class CorpusSummary:
    """Adds up the results of a file's batches. Those of other kinds than `lm` leave it empty."""

    def __init__(self, subwords: bool, has_ends: bool) -> None:
        self._subwords, self._has_ends = subwords, has_ends
        self._log_prob = self._known_log_prob = 0.0
        self._tokens = self._words = self._unknown = self._strange_lines = 0
        self._first_strange = self._first_marked = ""

    def add(self, batch: Batch, result: probserve.ScoreResult) -> None:
        if not (result.token_log_probs and result.unknown):
            return
        log_probs, unknown = np.concatenate(result.token_log_probs), np.concatenate(result.unknown)
        self._log_prob += log_probs.sum()
        self._known_log_prob += log_probs[~unknown].sum()
        self._tokens += len(unknown)
        self._words += len(unknown) - len(batch.lines) * self._has_ends
        self._unknown += int(unknown.sum())
        if result.unknown_share is not None:
            strange = np.flatnonzero(result.unknown_share > _MOSTLY)
            if len(strange) and not self._strange_lines:
                self._first_strange = f"{batch.source}: line {batch.lines[strange[0]]}"
            self._strange_lines += len(strange)
        if not self._subwords:
            self._first_marked = self._first_marked or _first_marked(batch)

    def remarks(self) -> Iterator[str]:
        if not self._tokens:
            return
        share = self._unknown / max(1, self._words)
        overall = f"perplexity {_perplexity(self._log_prob, self._tokens)}"
        yield f"{overall} over {self._tokens:,} tokens{self._about_known(share)}"
        if warning := unknown_warning(share):
            yield warning
        elif lines := self._strange_lines:
            in_all = f" ({lines:,} lines are so in all)" * (lines > 1)
            yield (
                f"Warning: {self._first_strange} has mostly unknown words, "
                f"so its perplexity is too low{in_all}; see unknown_share"
            )
        if self._first_marked:
            yield (
                f"{self._first_marked} has a sentence mark, which is scored as a word; "
                "a line needs none"
            )

    def _about_known(self, share: float) -> str:
        if self._subwords and not self._unknown:
            return ""
        if share == 1:
            return "; every word is unknown"
        known = _perplexity(self._known_log_prob, self._tokens - self._unknown)
        return f"; {share:.1%} of words unknown, and perplexity {known} over the known ones"


def _perplexity(log_prob: float, tokens: int) -> str:
    return f"{math.exp(min(-log_prob / tokens, 700)):.6g}"


def _first_marked(batch: Batch) -> str:
    for line, text in zip(batch.lines, batch.rows, strict=True):
        if "<" in text and not SENTENCE_MARKS.isdisjoint(text.split()):
            return f"{batch.source}: line {line}"
    return ""

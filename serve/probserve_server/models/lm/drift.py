"""Whether a language model still fits: how well it predicts callers' text, and knows its words."""

from collections.abc import Sequence

from probserve_server.models.calls import Array
from probserve_server.models.drift import DriftMonitor, Statistic
from probserve_server.models.lm.tokenizer import Tokenizer

_WORDS = Statistic("lm_words", "Words or tokens in callers' text, scored or given.")
_UNKNOWN = Statistic("lm_unknown_words", "Those that the vocabulary lacks.")
_SCORED = Statistic("lm_scored_tokens", "Tokens that Score has scored.")
_SURPRISAL = Statistic("lm_surprisal_nats", "Minus the sum of their log-probabilities.")


class LmDriftMonitor(DriftMonitor):
    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self._marks = {tokenizer.start, tokenizer.end}
        self._unknown = tokenizer.unknown
        for statistic in (_WORDS, _UNKNOWN, _SCORED, _SURPRISAL):
            self.declare(statistic)

    def count_words(self, rows: Sequence[list[int]]) -> None:
        """`rows` are ids that callers sent. The start and end tokens are no words."""
        words = sum(map(len, rows)) - sum(ids.count(mark) for mark in self._marks for ids in rows)
        unknown = sum(ids.count(self._unknown) for ids in rows)
        self.add({_WORDS: words, _UNKNOWN: unknown})

    def count_scores(self, log_probs: Array) -> None:
        # Rounding can put a certain token's log-probability just above 0.
        self.add({_SCORED: len(log_probs), _SURPRISAL: max(0.0, -log_probs.sum(dtype=float))})

"""The results that Score and Sample share."""

import math
from collections.abc import Sequence

import numpy as np

from probserve_server.models import results
from probserve_server.models.calls import Array, Outputs, Texts
from probserve_server.models.lm.output import TOP_RESULTS
from probserve_server.models.lm.tokenizer import Tokenizer
from probserve_server.models.results import FLAG, INTEGER, REAL, SCORES, Result

_TOKENS = SCORES | {
    "perplexity": REAL,
    "token_ids": Result(int, ragged=True),
    "token_log_probs": Result(float, ragged=True),
    "unknown": Result(bool, ragged=True),
}
_TEXT = {
    "tokens": Result(str, ragged=True),
    "is_greedy": FLAG,
    "bits_per_byte": REAL,
    "unknown_share": REAL,
    "known_perplexity": REAL,
    "top_token_ids": Result(int, ragged=True),
    "top_log_probs": Result(float, ragged=True),
    "top_tokens": Result(str, ragged=True),
}

SCORE_RESULTS = _TOKENS | _TEXT
SAMPLE_RESULTS = {
    **_TOKENS,
    **results.of_draws(results.TEXT),
    "finished": FLAG,
    **_TEXT,
    "stopped": FLAG,
    "given_tokens": INTEGER,
}


def token_results(
    tokenizer: Tokenizer,
    scores: Outputs,
    lengths: Array,
    contexts: Sequence[list[int]],
    text_bytes: list[int] | None = None,
) -> Outputs:
    """From each token's `token`, `log_prob`, `is_greedy` and any `TOP_RESULTS`, rows end to end.

    `lengths` and `contexts` are by row. Without `text_bytes`, the tokens' own text is measured.
    """
    stops = lengths.cumsum().tolist()
    rows = [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
    ids, unknown = scores["token"], scores["token"] == tokenizer.unknown
    per_token = {"token_ids": ids, "token_log_probs": scores["log_prob"], "unknown": unknown}
    per_token |= {name: scores[name] for name in TOP_RESULTS if name in scores}
    outputs: Outputs = {name: [flat[row] for row in rows] for name, flat in per_token.items()}
    listed = ids.tolist()
    tokens = outputs["tokens"] = [
        Texts(tokenizer.spell(listed[row], context))
        for row, context in zip(rows, contexts, strict=True)
    ]
    if "top_token_ids" in outputs:
        names = (tokenizer.names(top.ravel().tolist()) for top in outputs["top_token_ids"])
        outputs["top_tokens"] = list(map(Texts, names))
    if text_bytes is None:
        closed = [listed[row][-1:] == [tokenizer.end] for row in rows]
        text_bytes = [
            len(tokenizer.separator.join(texts[: len(texts) - end]).encode())
            for texts, end in zip(tokens, closed, strict=True)
        ]
    return outputs | _summaries(scores, lengths, unknown, ids != tokenizer.end, text_bytes)


def _summaries(
    scores: Outputs, lengths: Array, unknown: Array, is_word: Array, text_bytes: list[int]
) -> Outputs:
    owners, log_probs = np.repeat(np.arange(len(lengths)), lengths), scores["log_prob"]
    total, known_total, unknowns, words, greedy = (
        np.bincount(owners, column, len(lengths)).astype(np.float64, copy=False)
        for column in (log_probs, log_probs * ~unknown, unknown, is_word, scores["is_greedy"])
    )
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        share = unknowns / words
        return {
            "log_prob": total,
            "perplexity": np.exp(-total / lengths),
            "is_greedy": greedy == lengths,
            "bits_per_byte": np.where(text_bytes, total / text_bytes / -math.log(2), np.nan),
            "unknown_share": share,
            "known_perplexity": np.where(
                share == 1, np.nan, np.exp(-known_total / (lengths - unknowns))
            ),
        }


def with_unscored_token(outputs: Outputs, row: int, token: int, tokenizer: Tokenizer) -> None:
    """Puts a token that follows nothing, and so has no probability, at the start of a row."""
    blanks = {"token_ids": token, "token_log_probs": np.nan, "unknown": False}
    blanks |= {"top_token_ids": token, "top_log_probs": np.nan}
    for name in blanks.keys() & outputs.keys():
        outputs[name][row] = np.insert(outputs[name][row], 0, blanks[name], axis=0)
    texts = outputs["tokens"][row] = Texts(tokenizer.spell(outputs["token_ids"][row].tolist(), []))
    if "top_tokens" in outputs:
        outputs["top_tokens"][row][:0] = texts[:1] * outputs["top_token_ids"][row].shape[1]

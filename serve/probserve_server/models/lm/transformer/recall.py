"""A prefix remembers the word that was last scored after it, with the likeliest word there.

So a prompt whose own tokens are scored again, before another ending, costs next to nothing. That is
how evaluation harnesses send the choices of a question.
"""

from collections.abc import Callable

import numpy as np

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.lm.output import TOP_RESULTS

_SCORE = np.dtype(
    [
        *(("word", "i8"), ("log_prob", "f8"), ("is_greedy", "?")),
        *(("top", "i8"), ("top_token_ids", "i8"), ("top_log_probs", "f8")),
    ]
)
_NONE = (-1, 0.0, False, 0, -1, 0.0)


def recall(prefixes: Array, words: Array, top: int, score: Callable[[Array], Outputs]) -> Outputs:
    """The scores of each word after its prefix, with `top` 0 or 1.

    `score` is given the places of those that are not remembered.
    """
    scores = np.array([prefix.score or _NONE for prefix in prefixes], _SCORE)
    missing = np.flatnonzero((scores["word"] != words) | (scores["top"] < top))
    if len(missing):
        scores["word"][missing], scores["top"][missing] = words[missing], top
        found = score(missing)
        for name in found.keys() - {"row"}:
            scores[name][missing] = (
                found[name][found["row"], 0] if name in TOP_RESULTS else found[name]
            )
        for prefix, own in zip(prefixes[missing], scores[missing].tolist(), strict=True):
            prefix.score = own
    tops = {name: scores[name][:, None] for name in TOP_RESULTS} | {"row": np.arange(len(words))}
    return {"log_prob": scores["log_prob"], "is_greedy": scores["is_greedy"], **tops}

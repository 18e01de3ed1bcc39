"""The results that Score and Sample share."""

import numpy as np

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.results import REAL, SCORES, Result

TOKEN_RESULTS = SCORES | {
    "perplexity": REAL,
    "token_ids": Result(int, ragged=True),
    "token_log_probs": Result(float, ragged=True),
    "unknown": Result(bool, ragged=True),
}


def token_results(ids: Array, log_probs: Array, lengths: Array, unknown: int) -> Outputs:
    """From all rows' tokens end to end, and each row's number of them."""
    stops = lengths.cumsum().tolist()
    rows = [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
    owners = np.repeat(np.arange(len(lengths)), lengths)
    totals = np.bincount(owners, log_probs, len(lengths)).astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        perplexity = np.exp(-totals / lengths)
    per_token = {"token_ids": ids, "token_log_probs": log_probs, "unknown": ids == unknown}
    outputs: Outputs = {name: [flat[row] for row in rows] for name, flat in per_token.items()}
    return outputs | {"log_prob": totals, "perplexity": perplexity}

"""A language model's tokens on the command line: the flags for them, and a record for each."""

import re
from collections.abc import Iterable
from typing import Any

import click
import numpy as np

import probserve
from probserve_server.errors import SetupError

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def _read_stops(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> list[str] | None:
    """Output spells a line break as `\\n`, and a shell passes that on as two characters."""
    stops = [re.sub(r"\\([nrt\\])", lambda found: _ESCAPES[found[1]], text) for text in texts]
    return stops or None


stop_option = click.option(
    "--stop",
    metavar="TEXT",
    multiple=True,
    callback=_read_stops,
    help=r"Text: end a draw before this, which may hold \n, \r, \t or \\. May be repeated.",
)

top_logprobs_option = click.option(
    "--top-logprobs",
    type=click.IntRange(0),
    metavar="K",
    help="Text: print a row for each token, with the K likeliest at its place. K may be 0.",
)


def token_columns(
    owner: str, numbers: Iterable[int], result: probserve.ScoreResult | probserve.SampleResult
) -> dict[str, Any]:
    """The column `owner` has the number of each token's row, which `numbers` gives in turn."""
    if not (result.tokens and result.token_ids and result.token_log_probs):
        raise SetupError("--top-logprobs needs a language model, on a server that has the option")
    columns = {
        owner: [number for row, number in zip(result.tokens, numbers, strict=False) for _ in row],
        "token_id": np.concatenate(result.token_ids),
        "log_prob": np.concatenate(result.token_log_probs),
        "token": [token for row in result.tokens for token in row],
    }
    if result.top_tokens and result.top_log_probs:
        places = [place for row in result.top_tokens for place in row]
        for rank, log_probs in enumerate(np.concatenate(result.top_log_probs).T):
            columns[f"top_{rank + 1}_log_prob"] = log_probs
            columns[f"top_{rank + 1}"] = [place[rank] for place in places]
    return columns

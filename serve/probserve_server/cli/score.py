"""`probserve score`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import probserve
from probserve_server.cli.batches import Batch, read_batches, read_pairs, served_version
from probserve_server.cli.connection import with_client
from probserve_server.cli.output import Records, format_option, note
from probserve_server.cli.parameters import PATH, read_options
from probserve_server.models.lm.lstm.vocabulary import SENTENCE_MARKS
from probserve_server.readers.files import STDIN
from probserve_server.readers.options import ReadOptions


@click.command()
@click.argument("model")
@click.argument("file", type=PATH, default=STDIN)
@click.option(
    "--given",
    type=PATH,
    metavar="FILE",
    help="Preceding text, known cells or observations: a row for each of FILE's, or one for all.",
)
@click.option("--no-end", is_flag=True, help="Text: do not score the end of each sentence.")
@read_options
@format_option
@with_client
def score(
    client: probserve.Client,
    model: str,
    file: Path,
    given: Path | None,
    no_end: bool,
    reading: ReadOptions,
    format_name: str | None,
) -> None:
    """Print the log-probability of each row of FILE, or of standard input.

    FILE has a sentence a line for a language model, and is a table (CSV, TSV, JSON, Excel,
    Parquet, Feather or .npy) otherwise. For a policy without --given, each row is an observation
    and then its action.
    """
    model, version = served_version(client, model)
    records = Records(format_name)
    total, tokens, marked = 0.0, 0, None
    with records.counting("Scoring"):
        for batch, values, conditions in _calls(version, file, given, reading):
            with batch.naming_lines():
                result = client.score(model, values, conditions, end=False if no_end else None)
            lengths = [len(ids) for ids in result.token_ids or ()]
            marked = marked or (_first_marked(batch) if lengths else None)
            records.write(
                {
                    "log_prob": result.log_prob,
                    "tokens": lengths or None,
                    "unknown": result.unknown and [int(flags.sum()) for flags in result.unknown],
                    "perplexity": result.perplexity,
                    "component": result.component,
                    "tail_prob": result.tail_prob,
                    "entropy": result.entropy,
                    "state_value": result.state_value,
                    "text": values if lengths else None,
                }
            )
            total, tokens = total + result.log_prob.sum(), tokens + sum(lengths)
    if tokens:
        note(f"perplexity {math.exp(min(-total / tokens, 700)):.6g} over {tokens:,} tokens")
    if marked:
        note(f"{marked} has a sentence mark, which is scored as a word; a line needs none")


def _first_marked(batch: Batch) -> str | None:
    for line, text in zip(batch.lines, batch.rows, strict=True):
        if "<" in text and not SENTENCE_MARKS.isdisjoint(text.split()):
            return f"{batch.source}: line {line}"
    return None


def _calls(
    version: probserve.VersionInfo, file: Path, given: Path | None, reading: ReadOptions
) -> Iterator[tuple[Batch, Any, Any]]:
    """Each batch, with its `values` and its `given`."""
    if file == given == STDIN:
        raise click.UsageError("FILE and --given cannot both be standard input")
    if given is not None:
        for batch in read_pairs(file, given, reading, version):
            yield batch, batch.rows, batch.given and batch.given.rows
    elif version.kind == "policy":
        cut = version.given.width
        for batch in read_batches(file, reading, version.given, version.values):
            yield batch, batch.rows[:, cut:], batch.rows[:, :cut]
    else:
        for batch in read_batches(file, reading, version.values):
            yield batch, batch.rows, None

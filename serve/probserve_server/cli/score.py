"""`probserve score`."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import probserve
from probserve_server.cli.batches import Batch, in_batches, read_rows, served_version
from probserve_server.cli.output import Records, format_option
from probserve_server.cli.parameters import PATH, with_client
from probserve_server.errors import FileError
from probserve_server.readers.text import STDIN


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
@format_option
@with_client
def score(
    client: probserve.Client,
    model: str,
    file: Path,
    given: Path | None,
    no_end: bool,
    format_name: str | None,
) -> None:
    """Print the log-probability of each row of FILE, or of standard input.

    FILE has a sentence a line for a language model, and is a table (CSV, TSV, JSON Lines or
    .npy) otherwise. For a policy without --given, each row is an observation and then its action.
    """
    model, version = served_version(client, model)
    records = Records(format_name)
    total, tokens = 0.0, 0
    for batch, values, conditions in _calls(version, file, given):
        with batch.naming_lines():
            result = client.score(model, values, conditions, end=False if no_end else None)
        lengths = [len(ids) for ids in result.token_ids or ()]
        records.write(
            {
                "log_prob": result.log_prob,
                "tokens": lengths or None,
                "unknown": result.unknown and [int(flags.sum()) for flags in result.unknown],
                "perplexity": result.perplexity,
                "component": result.component,
                "entropy": result.entropy,
                "state_value": result.state_value,
                "text": values if lengths else None,
            }
        )
        total, tokens = total + result.log_prob.sum(), tokens + sum(lengths)
    if tokens:
        click.echo(
            f"perplexity {math.exp(min(-total / tokens, 700)):.6g} over {tokens:,} tokens", err=True
        )


def _calls(
    version: probserve.VersionInfo, file: Path, given: Path | None
) -> Iterator[tuple[Batch, Any, Any]]:
    """Each batch, with its `values` and its `given`."""
    if given is not None:
        yield from _paired_calls(version, file, given)
    elif version.kind == "policy":
        cut = version.given.width
        for batch in in_batches(file, read_rows(file, version.given, version.values)):
            yield batch, [row[cut:] for row in batch.rows], [row[:cut] for row in batch.rows]
    else:
        for batch in in_batches(file, read_rows(file, version.values)):
            yield batch, batch.rows, None


def _paired_calls(
    version: probserve.VersionInfo, file: Path, given: Path
) -> Iterator[tuple[Batch, Any, Any]]:
    if file == given == STDIN:
        raise click.UsageError("FILE and --given cannot both be standard input")
    rows = read_rows(given, version.given)
    head = list(itertools.islice(rows, 2))
    is_shared = len(head) == 1
    conditions = itertools.repeat(head[0]) if is_shared else itertools.chain(head, rows)
    for batch in in_batches(file, read_rows(file, version.values), most_rows=256):
        paired = [row for _, row in itertools.islice(conditions, len(batch.rows))]
        if len(paired) < len(batch.rows):
            raise FileError(
                f"{given} has no row for line {batch.lines[len(paired)]} of {batch.source}"
            )
        yield batch, batch.rows, paired[:1] if is_shared else paired
    if not is_shared and (left := next(conditions, None)):
        raise FileError(f"{given} has more rows than {batch.source}, from line {left[0]}")

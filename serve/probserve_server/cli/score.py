"""`probserve score`."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import probserve
from probserve_server.cli.batches import Batch, Numbered, in_batches, read_rows, served_version
from probserve_server.cli.output import Records, format_option
from probserve_server.cli.parameters import PATH, with_client
from probserve_server.errors import FileError
from probserve_server.readers.text import STDIN, display_name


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

    FILE has a sentence a line for a language model, and is a table (CSV, TSV, JSON Lines,
    Parquet or .npy) otherwise. For a policy without --given, each row is an observation and then
    its action.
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
                "tail_prob": result.tail_prob,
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
    # Text is paired line by line, so there a blank line is an empty row.
    rows = read_rows(file, version.values, keep_blank=True)
    conditions = read_rows(given, version.given, is_given=True, keep_blank=True)
    head = list(itertools.islice(conditions, 2))
    if len(head) == 1:
        shared = Batch(display_name(given), [head[0][0]], [head[0][1]])
        for batch in in_batches(file, rows):
            yield replace(batch, given=shared), batch.rows, shared.rows
        return
    pairs = _pairs(rows, itertools.chain(head, conditions), display_name(file), display_name(given))
    for batch in in_batches(file, pairs, size_of=lambda pair: len(pair[0]) + len(pair[2])):
        values, lines, paired = map(list, zip(*batch.rows, strict=True))
        yield replace(batch, given=Batch(display_name(given), lines, paired)), values, paired


def _pairs(
    rows: Iterator[Numbered], conditions: Iterator[Numbered], file: str, given: str
) -> Iterator[Numbered]:
    """Each row's line, with (the row, its condition's line, its condition)."""
    for row, condition in itertools.zip_longest(rows, conditions):
        if condition is None:
            raise FileError(f"{given} has no row for line {row[0]} of {file}")
        if row is None:
            raise FileError(f"{given} has more rows than {file}, from line {condition[0]}")
        yield row[0], (row[1], *condition)

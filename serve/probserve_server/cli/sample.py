"""`probserve sample`."""

import itertools
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

import probserve
from probserve_server.cli.batches import Batch, read_batches, row_columns, served_version
from probserve_server.cli.connection import with_client
from probserve_server.cli.output import Records, format_option
from probserve_server.cli.parameters import PATH, read_options
from probserve_server.cli.tokens import stop_option, token_columns, top_logprobs_option
from probserve_server.readers.options import ReadOptions

_CALL_SIZE = 16_384  # Tokens, or rows of up to 128 numbers.


@click.command()
@click.argument("model")
@click.argument("file", type=PATH, required=False)
@click.option("--prompt", help="Text to continue, in place of FILE.")
@click.option("-n", "--n", type=click.IntRange(1), default=1, help="Draws for each row of FILE.")
@click.option(
    "--seed", type=click.IntRange(0, 2**64 - 1), metavar="N", help="Makes the draws repeatable."
)
@click.option("--temperature", type=float, help="Below 1 sharpens, and above 1 flattens.")
@click.option("--greedy", is_flag=True, help="Take the most likely value.")
@click.option("--max-tokens", type=click.IntRange(1), help="Text: the longest draw.  [default: 64]")
@click.option("--top-k", type=int, help="Text: draw among the k likeliest tokens.")
@click.option(
    "--top-p", type=float, help="Text: draw among the likeliest tokens that hold this much."
)
@stop_option
@top_logprobs_option
@read_options
@format_option
@with_client
def sample(
    client: probserve.Client,
    model: str,
    file: Path | None,
    prompt: str | None,
    n: int,
    top_logprobs: int | None,
    reading: ReadOptions,
    format_name: str | None,
    **options: Any,
) -> None:
    """Draw from a model.

    FILE (`-` for standard input) has a row to condition on in each line: text to continue, a
    partly known row, or an observation.
    """
    model, version = served_version(client, model)
    if options["seed"] is None:
        options["seed"] = secrets.randbits(53)
        click.echo(f"seed {options['seed']}", err=True)
    size = (
        (options["max_tokens"] or 64) * (1 + (top_logprobs or 0))
        if version.values.form == "text"
        else 1 + version.values.width // 128
    )
    draws = max(1, _CALL_SIZE // size)
    batches = _batches(version, file, reading, prompt, most_rows=max(1, draws // n))
    records, done = Records(format_name), 0
    with records.counting("Drawing", n if file is None and top_logprobs is None else None):
        for batch in batches:
            given = batch.rows if batch.lines else None
            for first in range(0, n, draws):
                options |= {"n": min(draws, n - first), "row_offset": done, "draw_offset": first}
                with batch.naming_lines():
                    result = client.sample(model, given, top_logprobs=top_logprobs, **options)
                if top_logprobs is None:
                    records.write(
                        _columns(version, result, options["stop"]),
                        later=["stopped"] if options["stop"] else [],
                    )
                else:
                    numbers = itertools.count(done * n + first + 1)
                    records.write(token_columns("draw", numbers, result))
            done += len(batch.rows)


def _batches(
    version: probserve.VersionInfo,
    file: Path | None,
    reading: ReadOptions,
    prompt: str | None,
    most_rows: int,
) -> Iterable[Batch]:
    if file is None:
        if version.kind == "policy" and prompt is None:
            raise click.UsageError(
                "a policy needs observations: give a FILE, or - for standard input"
            )
        return [Batch("", [], []) if prompt is None else Batch("--prompt", [1], [prompt])]
    if prompt is not None:
        raise click.UsageError("give FILE or --prompt, not both")
    return read_batches(file, reading, version.given, is_given=True, most_rows=most_rows)


def _columns(
    version: probserve.VersionInfo, result: probserve.SampleResult, stop: list[str] | None
) -> dict[str, Any]:
    columns = {
        "log_prob": result.log_prob,
        "sampling_log_prob": result.sampling_log_prob,
        "finished": result.finished,
        "component": result.component,
        "state_value": result.state_value,
    }
    if isinstance(result.values, list):
        return columns | {"stopped": result.stopped if stop else None, "text": result.values}
    if result.actions is None:
        drawn = row_columns("value", version.values, result.values)
        # A model's column may be named like a result, and neither may be lost.
        return {f"value_{n}" if n in columns else n: cells for n, cells in drawn.items()} | columns
    drawn = row_columns("action", version.values, result.actions)
    if result.actions.ndim > 1:
        drawn |= row_columns("value", version.values, result.values)
    return drawn | columns

"""The last step of every command that makes a model."""

from collections.abc import Callable
from pathlib import Path

import click

from probserve_server.bundle import writing
from probserve_server.bundle.writing import Draft
from probserve_server.cli.output import say
from probserve_server.cli.parameters import PATH
from probserve_server.models.base import Spec
from probserve_server.progress import working

to_option = click.option(
    "--to",
    type=PATH,
    required=True,
    metavar="DIR/NAME",
    help="The model's folder. The bundle becomes its next version.",
)


def publish(read: Callable[[], Draft], model_folder: Path) -> None:
    """Checks the destination, then calls `read`, and writes its draft as the next version."""
    writing.check_destination(model_folder)
    with working("Reading"):
        draft = read()
    with working("Writing"):
        folder = writing.publish(draft, model_folder)
    assert isinstance(draft.architecture, Spec)
    say(f"Wrote {folder}: {draft.kind}, {draft.architecture.summary()}")
    origin = draft.provenance
    if steps := origin.averaged_steps:
        span = f"steps {steps[0]} to {steps[-1]}" if steps[1:] else f"step {steps[0]}"
        count = f"{len(steps)} checkpoint{'s' if steps[1:] else ''}"
        say(f"Weights: average of {origin.averaged[0]} over {count}, {span}, from {origin.source}")
    elif origin.weights == "ema":
        what = "LSTM variables" if draft.kind == "lm" else "variables"
        say(f"Weights: EMA for {len(origin.averaged)} {what}, from {origin.source}")
    elif origin.weights:
        say(f"Weights: raw, from {origin.source}")

"""What `score` and `sample` have in common for a policy: flags, and columns of results."""

from pathlib import Path
from typing import Any

import click

import probserve
from probserve._shapes import mask_width
from probserve_server.cli.parameters import PATH, Command


def policy_options(command: Command) -> Command:
    mask = click.option(
        "--mask",
        type=PATH,
        metavar="FILE",
        help="Discrete policy: flags for the allowed actions, a row for each step or one for all.",
    )
    trajectory = click.option(
        "--trajectory",
        is_flag=True,
        help="Recurrent policy: the rows are consecutive steps, as with a column episode_start.",
    )
    with_state = click.option(
        "--with-state", is_flag=True, help="Recurrent policy: also print the state after each row."
    )
    return mask(trajectory(with_state(command)))


def check_policy_options(
    version: probserve.VersionInfo, mask: Path | None, trajectory: bool, with_state: bool
) -> None:
    if mask and not (version.kind == "policy" and mask_width(version.values)):
        raise click.UsageError("--mask is for a policy with discrete actions")
    if (trajectory or with_state) and not version.state_width:
        flag = "--trajectory" if trajectory else "--with-state"
        raise click.UsageError(f"{flag} is for a recurrent policy")


def policy_columns(
    result: probserve.ScoreResult | probserve.SampleResult, with_state: bool
) -> dict[str, Any]:
    matrices = {"q_value": result.q_values, "next_state": result.state if with_state else None}
    return {
        f"{stem}_{index}": cells
        for stem, rows in matrices.items()
        if rows is not None
        for index, cells in enumerate(rows.T)
    }

"""`probserve fit`."""

import click

from probserve_server.cli.fit_lm import lm
from probserve_server.cli.fit_mixture import mixture


@click.group(commands=[mixture, lm])
def fit() -> None:
    """Train a model on your own data, and write it as a bundle."""

"""`probserve fit mixture`."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
import numpy as np

from probserve_server.bundle.manifest import source_name
from probserve_server.bundle.writing import check_destination
from probserve_server.cli.output import Records, note
from probserve_server.cli.parameters import (
    PATH,
    FiniteRange,
    column_options,
    comma_list,
    devices_option,
    read_options,
)
from probserve_server.cli.publishing import publish, to_option
from probserve_server.cli.training import training
from probserve_server.errors import SetupError
from probserve_server.fit.mixture.options import Covariance, FitOptions, parse_options
from probserve_server.progress import progress, working
from probserve_server.readers.options import ReadOptions

if TYPE_CHECKING:
    from probserve_server.fit.mixture.dataset import Dataset
    from probserve_server.fit.mixture.fitting import Fit

_DEFAULTS = FitOptions()
_PICTURES = (".png", ".svg", ".pdf", ".jpg")


def _size_range(_context: Any, _parameter: Any, text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,6})(?:(?:-|\.\.|:)([0-9]{1,6}))?", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise click.BadParameter(f"got {text!r}; expected a number such as 3, or a range: 1-8")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _picture(_context: Any, _parameter: Any, path: Path | None) -> Path | None:
    """Checked first, so that a long fit does not end in a refusal."""
    if path and (path.suffix.lower() not in _PICTURES or not path.parent.is_dir()):
        raise click.BadParameter(f"expected a {', '.join(_PICTURES)} file in a folder that exists")
    if path and not find_spec("matplotlib"):
        raise SetupError("--plot needs the `plot` extra: pip install '.[plot]'")
    return path


@click.command()
@click.argument("data", type=PATH)
@to_option
@click.option(
    "-k",
    "--components",
    required=True,
    metavar="K|K-L",
    callback=_size_range,
    help="How many components, or a range for BIC to choose from.",
)
@click.option("--covariance", type=click.Choice(get_args(Covariance)), default=_DEFAULTS.covariance)
@click.option("--rank", type=int, help="Low-rank: directions kept.  [default: columns / 4]")
@column_options
@read_options
@click.option(
    "--categorical", metavar="A,B", callback=comma_list(str), help="Numbers that are categories."
)
@click.option(
    "--prior", metavar="ALPHA,BETA", callback=comma_list(float), help="A prior on covariances."
)
@click.option("--smoothing", default=_DEFAULTS.smoothing, help="Added to each category's count.")
@click.option(
    "--floor", default=_DEFAULTS.floor, help="The least variance, relative to the data's."
)
@click.option(
    "--tolerance",
    type=FiniteRange(0),
    default=_DEFAULTS.tolerance,
    help="Stop at this gain in log-likelihood per cell.",
)
@click.option("--max-steps", default=_DEFAULTS.max_steps, help="The most steps in a run.")
@click.option("--restarts", default=_DEFAULTS.restarts, help="Runs, each from another start.")
@click.option("--seed", default=_DEFAULTS.seed, help="Fixes the starts.")
@click.option("--plot", type=PATH, metavar="FILE", callback=_picture, help="Draws the fit.")
@devices_option
def mixture(
    data: Path,
    to: Path,
    components: range,
    columns: list[str] | None,
    ignore: list[str] | None,
    categorical: list[str] | None,
    reading: ReadOptions,
    plot: Path | None,
    devices: list[str] | None,
    **options: Any,
) -> None:
    """Fit a mixture to a table, by EM.

    DATA is CSV, TSV, JSON, Excel, Parquet, Feather or .npy. Its numbers become Gaussian columns,
    and its text categorical ones. Cells may be missing.
    """
    check_destination(to)
    settings = parse_options(options)
    with working("Reading"):
        from probserve_server.fit.mixture.dataset import read_dataset

        dataset = read_dataset(
            data, settings, columns or (), ignore or (), categorical or (), **vars(reading)
        )
    _describe(dataset)
    with (
        training(devices) as replicas,
        progress("Fitting", len(components) * settings.restarts) as show,
    ):
        from probserve_server.fit.mixture.em import Step
        from probserve_server.fit.mixture.fitting import fit_mixture

        def on_step(step: Step) -> None:
            runs = components.index(step.components) * settings.restarts + step.restart - 1
            where = f"K={step.components}, run {step.restart}, step {step.step}"
            show(runs + step.step / (step.step + 30), f"{where}: {step.log_likelihood:.5f}")

        fit = fit_mixture(dataset, components, on_step=on_step, replicas=replicas, **options)
    if replicas.is_chief:
        _summarise(fit)
        publish(lambda: fit.draft(source_name(data)), to)
        if plot:
            from probserve_server.fit.mixture.plot import plot as draw

            draw(fit, plot)


def _describe(data: "Dataset") -> None:
    rows, width = data.cells.shape
    note(f"{rows:,} rows of {width} columns, with {np.isnan(data.cells).sum():,} missing cells")
    if data.columns:
        counts = {name: f" ({len(labels)} labels)" for name, labels in data.labels.items()}
        note("Columns: " + ", ".join(name + counts.get(name, "") for name in data.columns))


def _summarise(fit: "Fit") -> None:
    """The best run for each number of components."""
    runs = [found[0] for found in fit.runs.values()]
    remarks = [
        {"chosen": run is fit.best, "collapsed": run.collapsed, "still gaining": not run.converged}
        for run in runs
    ]
    Records("table").write(
        {
            "components": list(fit.runs),
            "log-likelihood/cell": [run.log_likelihood for run in runs],
            "BIC": [run.bic for run in runs],
            "steps": [len(run.trace) for run in runs],
            "": [", ".join(word for word, holds in found.items() if holds) for found in remarks],
        }
    )

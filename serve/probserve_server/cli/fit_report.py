"""What `probserve fit mixture` says of the table and of the fit."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from probserve_server.cli.output import Records, note, say

if TYPE_CHECKING:
    from probserve_server.fit.mixture.dataset import Dataset
    from probserve_server.fit.mixture.fitting import Fit


def describe(data: "Dataset") -> None:
    """Before the fit starts, so that a wrong column is seen at once."""
    rows, width = data.cells.shape
    note(f"{rows:,} rows of {width} columns, with {np.isnan(data.cells).sum():,} missing cells")
    if data.columns:
        counts = {name: f" ({len(labels)} labels)" for name, labels in data.labels.items()}
        note("Columns: " + ", ".join(name + counts.get(name, "") for name in data.columns))


def summarise(fit: "Fit") -> None:
    if fit.data.types:
        _types(fit)
    _runs(fit)
    say(_reason(fit))
    if dropped := fit.size - fit.best.components:
        say(f"{dropped} of them held only stray rows, which leaves {fit.best.components}.")
    _components(fit)


def _types(fit: "Fit") -> None:
    names = defaultdict(list)
    for name, column in zip(fit.names, fit.data.types or (), strict=True):
        names[column.describe()].append(name)
    say("Types (--type COLUMN=TYPE changes one):")
    for described, own in names.items():
        say(f"  {described}: {', '.join(own)}")
    say()


def _runs(fit: "Fit") -> None:
    """The best run for each number of components."""
    runs = [found[0] for found in fit.runs.values()]
    remarks = [
        {
            "chosen": run.components == fit.size,
            "collapsed": run.collapsed,
            "still gaining": not run.converged,
        }
        for run in runs
    ]
    Records("table").write(
        {
            "components": list(fit.runs),
            "log-likelihood/cell": [run.log_likelihood for run in runs],
            "BIC": [run.bic for run in runs],
            "held-out/row": [fit.held_out[size] for size in fit.runs] if fit.held_out else None,
            "steps": [len(run.trace) for run in runs],
            "": [", ".join(word for word, holds in found.items() if holds) for found in remarks],
        }
    )


def _reason(fit: "Fit") -> str:
    size = fit.size
    others = {n: runs[0] for n, runs in fit.runs.items() if n != size}
    if not others:
        return f"K={size}, the only number tried."
    if fit.held_out:
        more = " More may do better: try --components." * (size > max(others))
        return f"K={size} is the fewest that predicts held-out rows as well as any tried.{more}"
    own = fit.runs[size][0].bic
    if any(run.bic < own for run in others.values()):
        return f"K={size} has the lowest BIC of the fits in which no component collapsed."
    second = min(others, key=lambda n: others[n].bic)
    return f"K={size} has the lowest BIC, by {others[second].bic - own:,.0f} over K={second}."


def _components(fit: "Fit") -> None:
    from probserve_server.fit.mixture.profiles import profiles

    say()
    say("Components, each with the medians and labels that set it apart:")
    for component, weight, traits in profiles(fit):
        say(f"  {component:>2} {weight:6.1%}  {', '.join(traits)}")
    say()

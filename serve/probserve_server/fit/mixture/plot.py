"""A picture of a fit: its components over the data, and how the runs converged."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probserve_server.escapes import escaped
from probserve_server.fit.mixture.em import of_factor
from probserve_server.fit.mixture.fitting import Fit
from probserve_server.fit.mixture.gaussians import dense_covariances
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Column
from probserve_server.models.mixture.columns.positive import Positive
from probserve_server.models.mixture.layout import Layout
from probserve_server.models.mixture.spec import CategoricalSpec

_MOST_POINTS = 3000
_MOST_LABELS = 40


def plot(fit: Fit, path: Path) -> None:
    """Draws the first factor. The file's suffix gives its format."""
    panels = 2 + (len(fit.runs) > 1)
    figure = Figure((5 * panels, 4.5), layout="constrained")
    axes = [figure.add_subplot(1, panels, index + 1) for index in range(panels)]
    first = fit.parts.factors[0]
    if isinstance(first, CategoricalSpec):
        _categories(axes[0], fit, first)
    else:
        (_density if first.width == 1 else _clouds)(axes[0], fit)
    axes[0].set_title(f"{fit.best.components} components")
    _convergence(axes[1], fit)
    if len(fit.runs) > 1:
        _choice(axes[2], fit)
    figure.savefig(path, dpi=130)


def _owners(fit: Fit) -> list[tuple[str, Column]]:
    """The name and the type of each part's column."""
    types = fit.spec.typed_columns()
    return [(fit.names[owner], types[owner].column) for owner in Layout(types).owners]


def _names(fit: Fit) -> list[str]:
    """Of the Gaussian parts, and meaningless for others."""
    return [
        _literal("log " * isinstance(getattr(column, "amount", column), Positive) + name)
        for name, column in _owners(fit)
    ]


def _literal(text: str) -> str:
    return escaped(text).replace("$", r"\$")


def _colours(components: Array | int) -> Any:
    return colormaps["tab10"](np.asarray(components) % 10)


def _density(axes: Any, fit: Fit) -> None:
    cells, own = fit.parts.cells[:, 0], of_factor(fit.best.parameters, 0)
    _, edges, _ = axes.hist(cells[~np.isnan(cells)], 60, density=True, color="0.85")
    grid = np.linspace(edges[0], edges[-1], 500)
    variances = dense_covariances(own)[:, 0]
    curves = np.exp(-0.5 * (grid - own["means"]) ** 2 / variances) / np.sqrt(2 * np.pi * variances)
    curves *= fit.best.parameters["weights"][:, None]
    for component, curve in enumerate(curves):
        axes.plot(grid, curve, color=_colours(component))
    axes.plot(grid, curves.sum(axis=0), "k--", linewidth=1)
    axes.set(xlabel=_names(fit)[0], ylabel="density")


def _clouds(axes: Any, fit: Fit) -> None:
    """Rows in their component's colour, and each component's ellipse of two deviations."""
    own, rows = of_factor(fit.best.parameters, 0), fit.sample_rows(_MOST_POINTS)
    width, cells, components = own["means"].shape[1], fit.parts.cells[rows], fit.components_of(rows)
    points = np.where(np.isnan(cells[:, :width]), own["means"][components], cells[:, :width])
    if width == 2:
        centre, view, labels = 0.0, np.eye(2), _names(fit)
    else:
        centre, scale = points.mean(axis=0), np.where(np.ptp(points, 0), points.std(axis=0), 1)
        standard = (points - centre) / scale
        view = np.linalg.eigh(standard.T @ standard)[1][:, :-3:-1] / scale[:, None]
        labels = ["first principal axis", "second principal axis"]
    axes.scatter(*((points - centre) @ view).T, s=8, c=_colours(components), alpha=0.5, lw=0)
    angles = np.linspace(0, 2 * np.pi, 100)
    for component, covariance in enumerate(dense_covariances(own)):
        values, vectors = np.linalg.eigh(view.T @ covariance @ view)
        ring = 2 * vectors * np.sqrt(abs(values)) @ [np.cos(angles), np.sin(angles)]
        middle = (own["means"][component] - centre) @ view
        axes.plot(*(ring + middle[:, None]), color=_colours(component))
        axes.annotate(str(component), middle, weight="bold", ha="center", va="center")
    axes.set(xlabel=labels[0], ylabel=labels[1])


def _categories(axes: Any, fit: Fit, spec: CategoricalSpec) -> None:
    probabilities = fit.best.parameters["factor.0.probabilities"][:, :_MOST_LABELS]
    ticks = [
        _literal(f"{name} = {label}")
        for (name, _), count in zip(_owners(fit), spec.categories, strict=False)
        for label in fit.data.labels.get(name, [f"bin {code}" for code in range(count)])
    ][:_MOST_LABELS]
    image = axes.imshow(probabilities.T, vmin=0, vmax=1, aspect="auto", cmap="Blues")
    axes.figure.colorbar(image, label="probability")
    axes.set_yticks(range(len(ticks)), ticks, fontsize=7)
    axes.set(xlabel="component")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _convergence(axes: Any, fit: Fit) -> None:
    runs = fit.runs[fit.size]
    for run in reversed(runs):
        style = {"color": "C0", "label": "best run"} if run is runs[0] else {"color": "0.75"}
        axes.plot([*run.trace, run.log_likelihood], **style)
    axes.set(title="Convergence", xlabel="step", ylabel="log-likelihood per cell")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower right")


def _choice(axes: Any, fit: Fit) -> None:
    bests = {size: runs[0] for size, runs in fit.runs.items()}
    scores = {size: fit.held_out.get(size, run.bic) for size, run in bests.items()}
    axes.plot(list(scores), list(scores.values()), "o-", color="0.6")
    size = fit.size
    axes.plot(size, scores[size], "o", color="C0", markersize=10, label="chosen")
    if collapsed := [(size, scores[size]) for size, run in bests.items() if run.collapsed]:
        axes.plot(*zip(*collapsed, strict=True), "x", color="C3", markersize=10, label="collapsed")
    measure = "held-out log-likelihood per row" if fit.held_out else "BIC"
    axes.set(title="Choice of size", xlabel="components", ylabel=measure)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()

"""What sets each component apart, in the table's own names and units."""

import calendar
from typing import NamedTuple

import numpy as np

from probserve_server.fit.mixture.fitting import Fit
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Column
from probserve_server.models.mixture.columns.time import DAY, HOUR, Time

_MOST_ROWS = 5000
_MOST_TRAITS = 5
_THURSDAY = 3  # The weekday on which 1970 began.


class Profile(NamedTuple):
    component: int
    weight: float
    traits: list[str]
    """Such as `fare 52` or `payment cash (98%)`, of the rows that it is likeliest for."""


def profiles(fit: Fit) -> list[Profile]:
    """The heaviest first. Each has the columns in which its rows differ most from the table's."""
    rows = fit.sample_rows(_MOST_ROWS)
    cells, components = fit.data.cells[rows], fit.components_of(rows)
    columns = list(zip(fit.names, fit.spec.typed_columns(), cells.T, strict=True))
    weights, found = fit.best.parameters["weights"], []
    for component in np.argsort(-weights, kind="stable").tolist():
        is_own = components == component
        traits = [
            _trait(name, typed.column, fit.data.labels.get(name), column, is_own)
            for name, typed, column in columns
            if not np.isnan(column[is_own]).all()
        ]
        traits.sort(key=lambda trait: -trait[0])
        found.append(Profile(component, weights[component], [t for _, t in traits[:_MOST_TRAITS]]))
    return found


def _trait(
    name: str, column: Column, labels: tuple[str, ...] | None, cells: Array, is_own: Array
) -> tuple[float, str]:
    """How far the own cells are from all, from 0 to 1, and what is typical of them."""
    is_known = ~np.isnan(cells)
    cells, is_own = cells[is_known], is_own[is_known]
    if isinstance(column, Time):
        cells, labels = _slots(column, cells)
    if labels is None:
        own, ordered = np.sort(cells[is_own]), np.sort(cells)
        lead = own.searchsorted(cells, "right") / len(own) - ordered.searchsorted(
            cells, "right"
        ) / len(cells)
        return np.abs(lead).max(), f"{name} {_number(own[(len(own) - 1) // 2])}"
    codes = cells.astype(np.intp)
    own, overall = (np.bincount(c, minlength=len(labels)) / len(c) for c in (codes[is_own], codes))
    top = own.argmax()
    return own[top] - overall[top], f"{name} {labels[top]} ({own[top]:.0%})"


def _slots(column: Time, seconds: Array) -> tuple[Array, tuple[str, ...]]:
    """Codes and labels: quarters of a day, or for dates, weekdays."""
    if column.step == DAY:
        return (seconds // DAY + _THURSDAY) % 7, tuple(calendar.day_name)
    return seconds % DAY // (6 * HOUR), tuple(f"{h:02}:00-{h + 6:02}:00" for h in range(0, 24, 6))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"

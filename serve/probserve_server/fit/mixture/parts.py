"""Typed columns as the parts that EM fits, and which factor each part belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from probserve_server.fit.mixture.dataset import Dataset, gaussian
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Column
from probserve_server.models.mixture.columns.real import Real
from probserve_server.models.mixture.columns.time import Time
from probserve_server.models.mixture.columns.zero_inflated import ZeroInflated
from probserve_server.models.mixture.layout import Layout
from probserve_server.models.mixture.spec import (
    CategoricalSpec,
    FactorSpec,
    GaussianSpec,
    TypedColumn,
)

_MOST_PATTERNS = 32
_LEAST_AMOUNTS = 30
_IN_STEP = 0.5


@dataclass(frozen=True)
class Parts:
    cells: Array
    """float64 [rows, parts], in the factors' order, with NaN for a gap."""
    factors: tuple[FactorSpec, ...]
    known_cells: Array
    """Of each row of the table, which is not what it has of parts."""
    log_terms: Array
    """What each row's log-density exceeds that of its parts by."""
    types: tuple[TypedColumn, ...] | None = None
    pooled: frozenset[int] = frozenset()
    """The categorical parts that are to be the same in every component."""

    @property
    def is_irregular(self) -> bool:
        """Whether any column is more than a plain number, so that the fit needs holding back."""
        return any(typed.column != Real() for typed in self.types or ())

    def of_rows(self, rows: Array) -> Self:
        taken = {name: getattr(self, name)[rows] for name in ("cells", "known_cells", "log_terms")}
        return replace(self, **taken)


def parts_of(data: Dataset, options: FitOptions) -> Parts:
    known = np.count_nonzero(~np.isnan(data.cells), axis=1)
    if data.types is None:
        return Parts(data.cells, data.factors, known, np.zeros(len(known)))
    spans = list(pairwise(accumulate((len(column.parts) for column in data.types), initial=0)))
    in_order = _typed(data.types, spans, np.arange(spans[-1][1]))
    cells, jacobian, rarity = Layout(in_order).encode(data.cells)
    counts = np.array([count for column in data.types for count in column.parts])
    apart = _amounts_apart(cells, in_order) if options.covariance != "diagonal" else []
    together = [place for place in np.flatnonzero(counts == 0) if place not in apart]
    order = np.array([*together, *apart, *np.flatnonzero(counts)], np.intp)
    factors: list[FactorSpec] = [gaussian(len(together), options)] if together else []
    if apart:
        factors.append(GaussianSpec(covariance="diagonal", width=len(apart)))
    if counts.any():
        factors.append(CategoricalSpec(categories=counts[counts > 0].tolist()))
    types, cells = _typed(data.types, spans, np.argsort(order)), cells[:, order]
    terms = (jacobian + rarity).sum(axis=1)
    return Parts(cells, tuple(factors), known, terms, types, _followers(cells, types))


def _typed(
    columns: Sequence[Column], spans: Sequence[tuple[int, int]], places: Array
) -> tuple[TypedColumn, ...]:
    return tuple(
        TypedColumn.model_validate({"column": column, "places": places[slice(*span)].tolist()})
        for column, span in zip(columns, spans, strict=True)
    )


def _amounts_apart(cells: Array, types: Sequence[TypedColumn]) -> list[int]:
    """The amounts that get no correlations: those that are seldom there, if there are many.

    Each one that is correlated can double the patterns of gaps, and a pattern costs a system.
    """
    amounts = [t.places for t in types if isinstance(t.column, ZeroInflated)]
    counts = {amount: np.count_nonzero(~np.isnan(cells[:, amount])) for amount, _ in amounts}
    keys, apart = np.zeros(len(cells), np.int64), []
    for amount, point in sorted(amounts, key=lambda places: -counts[places[0]]):
        distinct, joined = np.unique(2 * keys + (cells[:, point] > 0), return_inverse=True)
        if len(distinct) > _MOST_PATTERNS or counts[amount] < _LEAST_AMOUNTS:
            apart.append(amount)
        else:
            keys = joined
    return sorted(apart)


def _followers(cells: Array, types: Sequence[TypedColumn]) -> frozenset[int]:
    """The parts of each time that mostly falls on the day of an earlier one, as a trip's end does.

    Components would otherwise be spent on keeping the two in step, hour by hour.
    """
    times = [typed for typed in types if isinstance(typed.column, Time)]
    pooled = set()
    for index, later in enumerate(times):
        for earlier in times[:index]:
            for own, other, count in zip(
                later.places, earlier.places, later.column.parts, strict=True
            ):
                steps = (cells[:, own] - cells[:, other]) % count
                steps = steps[~np.isnan(steps)].astype(np.intp)
                if count > 1 and np.bincount(steps, minlength=1).max() > _IN_STEP * len(steps):
                    pooled.add(own)
    return frozenset(pooled)

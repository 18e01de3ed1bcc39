"""Whole numbers from 0: a categorical part says which bin, and its numbers are equally likely.

Common numbers have a bin to themselves, so a count can have any shape, such as a spike at 1.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import (
    Belief,
    Coded,
    Column,
    Share,
    no_likelier,
    pick,
    set_aside,
)

_COMMONEST = 16
_BIN_GROWTH = 1.5
_RANGED_BINS = 24


class Count(Column):
    type: Literal["count"] = "count"
    edges: Annotated[tuple[Annotated[int, Field(ge=0, le=2**53)], ...], Field(min_length=2)]
    """Each bin goes from one edge to below the next."""
    below: Share = 0.0
    """The share of the first bin that goes, evenly, to the numbers before it."""
    above: Share = 0.0
    """The share of the last bin that goes to those after it, falling with the cube."""

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if any(left >= right for left, right in pairwise(self.edges)):
            raise ValueError("the edges must rise")
        if (self.below and not self.edges[0]) or self.below + self.above >= 1:
            raise ValueError("the shares beyond the edges do not fit them")
        return self

    @classmethod
    def of(cls, known: Array) -> Self:
        values, counts = np.unique(known.astype(np.int64), return_counts=True)
        order = np.argsort(-counts, kind="stable")[:_COMMONEST]
        common = values if len(values) <= _COMMONEST else values[order[counts[order] >= 5]]
        low, span = int(values[0]), int(values[-1] - values[0]) + 1
        steps = min(_RANGED_BINS, math.ceil(math.log(span, _BIN_GROWTH)) + 1)
        growing = low + np.rint(np.geomspace(1, span, steps))
        even = np.quantile(known, np.linspace(0, 1, 9), method="lower")
        ranged = [*growing, *even] if len(values) > _COMMONEST else []
        edges = sorted({*map(int, [low, low + span, *common, *common + 1, *ranged])})
        filled = np.histogram(known, edges)[0]
        below = set_aside(0, filled[0]) if low else 0
        return cls(edges=tuple(edges), below=below, above=set_aside(0, filled[-1]))

    @property
    def parts(self) -> tuple[int, ...]:
        return (len(self.edges) - 1,)

    def encode(self, cells: Array) -> Coded:
        inside = (cells >= 0) & (cells == np.floor(cells))
        bins, low, high = self._bins(cells), self.edges[0], self.edges[-1]
        rarity = np.log(self._kept())[bins]
        jacobian = -np.log(np.diff(self.edges))[bins]
        if (is_beyond := (cells < low) | (cells >= high)).any():
            rarity = np.where(is_beyond, self._log_beyond(cells), rarity)
            jacobian[is_beyond] = 0
        return Coded([np.where(inside, bins, np.nan)], jacobian, np.where(inside, rarity, -np.inf))

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        bins = parts[0].astype(np.intp)
        return np.take(self.edges, bins) + np.floor(uniform * np.diff(self.edges)[bins])  # type: ignore[no-any-return]

    def expected(self, belief: Belief) -> Array:
        edges = np.array(self.edges)
        return np.rint(belief.masses(0) @ (edges[:-1] + edges[1:] - 1) / 2)  # type: ignore[no-any-return]

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        masses = belief.masses(0)
        densities = masses / np.diff(self.edges)
        within = no_likelier(masses, densities, pick(densities, self._bins(cells)))
        above = masses[..., -1] * self.above * (self._reach / self._far(cells)) ** 2
        beyond = np.where(cells < self.edges[0], masses[..., 0] * self.below, above)
        return np.where((cells < self.edges[0]) | (cells >= self.edges[-1]), beyond, within)

    def _bins(self, cells: Array) -> Array:
        return np.searchsorted(self.edges[1:-1], cells, "right")

    def _kept(self) -> Array:
        """The share of each bin that stays within it."""
        kept = np.ones(self.parts)
        kept[0] -= self.below
        kept[-1] -= self.above
        return kept

    @property
    def _reach(self) -> float:
        return max(1, (self.edges[-1] - self.edges[0]) / 4)

    def _far(self, cells: Array) -> Array:
        return self._reach + np.maximum(cells - self.edges[-1], 0)  # type: ignore[no-any-return]

    def _log_beyond(self, cells: Array) -> Array:
        """A share (reach / far)^2 of `above` lies at a cell or after it."""
        far = self._far(cells)
        step = np.log(far + 0.5) + np.log(2) + 2 * (np.log(self._reach / far) - np.log1p(far))
        below = np.log(np.divide(self.below, max(1, self.edges[0])))
        return np.where(cells < self.edges[0], below, np.log(self.above) + step)  # type: ignore[no-any-return]

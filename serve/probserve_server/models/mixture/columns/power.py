"""A number whose Box-Cox or Yeo-Johnson transform is a Gaussian part. Only imports have one."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from probserve_server.bundle.manifest import Record
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Belief, Coded, Column
from probserve_server.models.mixture.columns.real import normal_tail
from probserve_server.models.mixture.maps import MAPS, POWERS, Invertible

_HALVINGS = 52


class Link(Record):
    type: Invertible
    parameters: tuple[float, ...]

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        if len(self.parameters) != MAPS[self.type].parameters:
            raise ValueError(f"{self.type} has {MAPS[self.type].parameters} parameters")
        if self.type not in POWERS and not self.parameters[1]:
            raise ValueError("a scale or a gain cannot be 0")
        return self


class Power(Column):
    type: Literal["power"] = "power"
    chain: Annotated[tuple[Link, ...], Field(min_length=1)]
    """The maps from a cell to its part, in order."""

    @property
    def parts(self) -> tuple[int, ...]:
        return (0,)

    def encode(self, cells: Array) -> Coded:
        part, jacobian, inside = cells, np.zeros(cells.shape), np.isfinite(cells)
        for link in self.chain:
            jacobian += MAPS[link.type].log_slope(part, *link.parameters)
            part = MAPS[link.type].forward(part, *link.parameters)
            inside &= np.isfinite(part)
        rarity = np.where(inside, 0, -np.inf)
        return Coded([np.where(inside, part, np.nan)], np.where(inside, jacobian, 0), rarity)

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        """A part beyond the `limits` has no cell, and gives an infinite one."""
        return self._cells(parts[0])

    def expected(self, belief: Belief) -> Array:
        """The median, since a negative power can leave the cell without a mean."""
        cells = self._cells(_median(belief))
        return np.where(np.isfinite(cells), cells, np.nan)

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        return normal_tail(self.encode(cells).parts[0], belief)

    def limits(self) -> Array:
        """The lowest and the highest part that a cell can have."""
        ends = np.array([-np.inf, np.inf])
        with np.errstate(all="ignore"):
            for link in self.chain:
                if link.type == "box-cox":
                    ends = special.boxcox(np.maximum(ends, 0), *link.parameters)
                else:
                    ends = MAPS[link.type].forward(ends, *link.parameters)
        return np.sort(ends)

    def _cells(self, part: Array) -> Array:
        with np.errstate(all="ignore"):
            for link in reversed(self.chain):
                part = MAPS[link.type].inverse(part, *link.parameters)
        return part


def _median(belief: Belief) -> Array:
    """Of the first part, by bisection between the components' own."""
    means, variances = belief.parts[0]
    low, high, deviations = means.min(axis=-1), means.max(axis=-1), np.sqrt(variances)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        below = (belief.shares * special.ndtr((middle[..., None] - means) / deviations)).sum(-1)
        low, high = np.where(below < 0.5, middle, low), np.where(below < 0.5, high, middle)
    return np.where(np.isnan(below), np.nan, (low + high) / 2)

"""An amount that is often exactly 0, or exactly some other value such as a cap.

A categorical part says which point mass a cell is on, if any. The amount is a Gaussian part, which
is a gap for a cell on a point mass. So the amounts keep their correlations with other columns.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Belief, Coded, Column, no_likelier, pick
from probserve_server.models.mixture.columns.positive import Positive
from probserve_server.models.mixture.columns.real import Real


class ZeroInflated(Column):
    type: Literal["zero-inflated"] = "zero-inflated"
    amount: Annotated[Positive | Real, Field(discriminator="type")]
    points: Annotated[tuple[float, ...], Field(min_length=1)] = (0.0,)
    """The values with a mass of their own. Their codes are from 1, and 0 is any other value."""

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if len(set(self.points)) < len(self.points):
            raise ValueError("the points must differ")
        return self

    @property
    def parts(self) -> tuple[int, ...]:
        return 0, 1 + len(self.points)

    def encode(self, cells: Array) -> Coded:
        codes = self._codes(cells)
        amount = self.amount.encode(cells)
        is_amount = codes == 0
        part = np.where(is_amount, amount.parts[0], np.nan)
        return Coded(
            [part, np.where(is_amount & np.isnan(part), np.nan, codes)],
            np.where(is_amount, amount.log_jacobian, 0),
            np.where(is_amount, amount.log_rarity, 0),
        )

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        points = np.array([np.nan, *self.points])[parts[1].astype(np.intp)]
        return np.where(parts[1] == 0, self.amount.decode(parts, uniform), points)

    def expected(self, belief: Belief) -> Array:
        masses = belief.masses(1)
        mean: Array = self.amount.mean(_of_amounts(belief)) + masses[..., 1:] @ self.points
        return np.rint(mean) if self.amount.whole else mean

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        """An amount is ranked among the amounts, and they come before any point mass."""
        codes, masses = self._codes(cells), belief.masses(1)
        own, points = pick(masses, codes), masses[..., 1:]
        of_point = no_likelier(points, points, own) + np.minimum(masses[..., 0], own)
        return np.where(codes, of_point, self.amount.tail_prob(cells, _of_amounts(belief)))

    def describe(self) -> str:
        points = ", ".join(f"{point:g}" for point in self.points)
        return self.type if self.points == (0,) else f"{self.type} (point masses at {points})"

    def _codes(self, cells: Array) -> Array:
        return (cells[..., None] == self.points) @ np.arange(1.0, len(self.points) + 1)  # type: ignore[no-any-return]


def _of_amounts(belief: Belief) -> Belief:
    """Its shares add up to the probability of being on no point mass."""
    return Belief(belief.shares * belief.parts[1][..., 0], belief.parts)

"""How rows that a fit had held out were scored, which is what makes `tail_prob` a true share."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record
from probserve_server.models.calls import Array

_KNOTS = 24


class Curve(Record):
    """The share of rows with a score up to each level."""

    levels: Annotated[tuple[float, ...], Field(min_length=1)]
    shares: tuple[Annotated[float, Field(gt=0, le=1)], ...]
    fall: Annotated[float, Field(gt=0)]
    """Below the first level, the share falls by a factor of e over so much of the score."""

    @model_validator(mode="after")
    def _check_knots(self) -> Self:
        steps = pairwise(zip(self.levels, self.shares, strict=True))
        if any(a >= b or low > high for (a, low), (b, high) in steps):
            raise ValueError("the levels and their shares must rise")
        return self

    @classmethod
    def of(cls, scores: Array) -> Self:
        """From finite scores. Knots are spread evenly, and also closely in the lower tail."""
        ordered, count = np.sort(scores), len(scores)
        ranks = np.hstack([np.geomspace(1, count, _KNOTS), np.linspace(1, count, _KNOTS)])
        levels = np.unique(ordered[np.rint(ranks).astype(np.intp) - 1])
        shares = ordered.searchsorted(levels, "right") / (count + 1)
        lowest = ordered[: max(8, min(20, count // 10))]
        fall = max(1.0, float(np.median(lowest[-1] - lowest)))
        return cls(levels=levels.tolist(), shares=shares.tolist(), fall=fall)

    def log_share(self, scores: Array) -> Array:
        levels, log_shares = self._knots
        below = np.minimum(scores - levels[0], 0) / self.fall
        return np.interp(scores, levels, log_shares, right=0) + below  # type: ignore[no-any-return]

    def prob(self, scores: Array) -> Array:
        return np.exp(self.log_share(scores))

    def edge(self, share: float) -> float:
        """The score whose `prob` is `share`."""
        levels, log_shares = self._knots
        below = min(np.log(share) - log_shares[0], 0) * self.fall
        return float(np.interp(np.log(share), log_shares, levels) + below)

    @cached_property
    def _knots(self) -> tuple[Array, Array]:
        return np.array(self.levels), np.log(self.shares)


class GappedCurve(Curve):
    """Its score is the logarithm of the model's own, approximate, tail probability."""

    known: Annotated[float, Field(ge=0, le=1)] = 1
    """The share of its rows' cells that were known."""

    @classmethod
    def of_tails(cls, approximate: Array, known: float) -> Self:
        return cls.of(_log(approximate)).model_copy(update={"known": float(known)})


class Calibration(Record):
    complete: Curve | None = None
    """By typicality. Absent if the fit had few complete rows."""
    gapped: Annotated[tuple[GappedCurve, ...], Field(min_length=1)]

    def of_gapped(self, approximate: Array, known: Array) -> Array:
        """For rows that have this share of their cells known, between the two nearest curves."""
        curves = sorted(self.gapped, key=lambda curve: curve.known)
        anchors = [curve.known for curve in curves]
        scores = _log(approximate)
        total = sum(
            np.interp(known, anchors, is_own) * curve.log_share(scores)
            for curve, is_own in zip(curves, np.eye(len(curves)), strict=True)
        )
        return np.where(approximate > 0, np.exp(total), 0)


def _log(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))

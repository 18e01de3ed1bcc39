"""An amount above 0: its logarithm is a Gaussian part, so it keeps its correlations."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import special

from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Belief, Coded, Column
from probserve_server.models.mixture.columns.real import normal_tail

_LOG_RANGE = 700  # Beyond this, an exponential is 0 or infinite.
_ODDS_RANGE = 36  # Beyond this, a share rounds to 1.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


class Positive(Column):
    type: Literal["positive"] = "positive"
    whole: Literal[True] | None = None
    """Draws and imputed cells are rounded, to 1 or more."""
    share: Literal[True] | None = None
    """It is also below 1, and its part is the logarithm of its odds."""
    ceiling: Annotated[float, Field(gt=0)] | None = None
    """The most that a component may guess. An exponential turns a poor guess into an absurd one."""

    @property
    def parts(self) -> tuple[int, ...]:
        return (0,)

    def encode(self, cells: Array) -> Coded:
        logs, rest = np.log(cells), np.log1p(-cells) if self.share else 0
        inside = np.isfinite(part := logs - rest)
        jacobian, rarity = np.where(inside, -logs - rest, 0), np.where(inside, 0, -np.inf)
        return Coded([np.where(inside, part, np.nan)], jacobian, rarity)

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        return self._rounded(self._cells(parts[0]))

    def expected(self, belief: Belief) -> Array:
        return self._rounded(self.mean(belief))

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        return normal_tail(self.encode(cells).parts[0], belief)

    def mean(self, belief: Belief) -> Array:
        means, variances = belief.parts[0]
        if self.share:
            deviations, weights = np.sqrt(variances), _WEIGHTS / _WEIGHTS.sum()
            pairs = zip(_NODES, weights, strict=True)
            own = sum(weight * self._cells(means + node * deviations) for node, weight in pairs)
        else:
            own = np.minimum(self._cells(means + variances / 2), self.ceiling or np.inf)
        return (belief.shares * own).sum(axis=-1)  # type: ignore[no-any-return]

    def describe(self) -> str:
        return f"{self.type} (below 1)" if self.share else self.type

    def _cells(self, part: Array) -> Array:
        part = part.clip(-_LOG_RANGE, _ODDS_RANGE if self.share else _LOG_RANGE)
        return special.expit(part) if self.share else np.exp(part)

    def _rounded(self, cells: Array) -> Array:
        return np.maximum(np.rint(cells), 1) if self.whole else cells

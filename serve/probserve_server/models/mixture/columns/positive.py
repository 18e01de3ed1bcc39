"""An amount above 0: its logarithm is a Gaussian part, so it keeps its correlations."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Belief, Coded, Column
from probserve_server.models.mixture.columns.real import normal_tail

_LOG_RANGE = 700  # Beyond this, an exponential is 0 or infinite.


class Positive(Column):
    type: Literal["positive"] = "positive"
    whole: Literal[True] | None = None
    """Draws and imputed cells are rounded, to 1 or more."""

    @property
    def parts(self) -> tuple[int, ...]:
        return (0,)

    def encode(self, cells: Array) -> Coded:
        inside = cells > 0
        logs = np.where(inside, np.log(cells), np.nan)
        return Coded([logs], np.where(inside, -logs, 0), np.where(inside, 0, -np.inf))

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        return self.rounded(_exp(parts[0]))

    def expected(self, belief: Belief) -> Array:
        return self.rounded(self.mean(belief))

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        return normal_tail(np.log(cells), belief)

    def mean(self, belief: Belief) -> Array:
        means, variances = belief.parts[0]
        return (belief.shares * _exp(means + variances / 2)).sum(axis=-1)  # type: ignore[no-any-return]

    def rounded(self, cells: Array) -> Array:
        return np.maximum(np.rint(cells), 1) if self.whole else cells


def _exp(logs: Array) -> Array:
    return np.exp(logs.clip(-_LOG_RANGE, _LOG_RANGE))  # type: ignore[no-any-return]

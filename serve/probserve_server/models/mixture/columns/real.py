"""Any number: a Gaussian part as it is."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import special

from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Belief, Coded, Column

_VALLEY = 10
_TINY = 1e-290


class Real(Column):
    type: Literal["real"] = "real"
    whole: Literal[True] | None = None
    """Draws and imputed cells are rounded."""

    @property
    def parts(self) -> tuple[int, ...]:
        return (0,)

    def encode(self, cells: Array) -> Coded:
        return Coded([cells])

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        return self._rounded(parts[0])

    def expected(self, belief: Belief) -> Array:
        return self._rounded(self.mean(belief))

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        return normal_tail(cells, belief)

    def mean(self, belief: Belief) -> Array:
        return (belief.shares * belief.parts[0].means).sum(axis=-1)  # type: ignore[no-any-return]

    def _rounded(self, cells: Array) -> Array:
        return np.rint(cells) if self.whole else cells


def normal_tail(part: Array, belief: Belief) -> Array:
    """Twice the smaller tail of the belief's first part, or less in a valley between components.

    Below 1e-290, where it would round to 0, it only keeps the cells in order.
    """
    shares, (means, variances) = belief.shares, belief.parts[0]
    z = (part[..., None] - means) / np.sqrt(variances)
    beyond = special.ndtr(-np.abs(z))
    below = (shares * np.where(z < 0, beyond, 1 - beyond)).sum(axis=-1)
    above = (shares * np.where(z < 0, 1 - beyond, beyond)).sum(axis=-1)
    log_shares = np.log(shares)
    peaks = log_shares - 0.5 * np.log(variances)
    level = special.logsumexp(peaks - 0.5 * z**2, axis=-1, keepdims=True)
    # A bound on the probability of a lower density. It is scaled up so that it decides only in a
    # real valley, and the result stays uniform over the model's own rows.
    valley = (shares * special.erfc(np.sqrt(np.maximum(peaks - level, 0)))).sum(axis=-1)
    order = _TINY / (1 + (z**2 - 2 * log_shares).min(axis=-1))
    return np.maximum(np.minimum(2 * np.minimum(below, above), _VALLEY * valley), order)  # type: ignore[no-any-return]

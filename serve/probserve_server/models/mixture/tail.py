"""How unusual a row is: the share of the model's own rows that are less likely."""

import numpy as np
from scipy import special

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture.distribution import Distribution

DRAWS = 10_000
SEED = 0

# Categories make many rows equally likely, and rounding must not put them in an order.
_TIE = 1e-9
_LEAST_VARIANCE = 0.01


class Tail:
    """For complete rows: their rank among draws."""

    def __init__(self, log_probs: Array) -> None:
        """`log_probs` are those of the `DRAWS` draws."""
        ordered = np.sort(np.nan_to_num(log_probs))
        self._levels: Array = ordered + _TIE * (1 + np.abs(ordered))

    def prob(self, log_probs: Array) -> Array:
        """For each of `log_probs`, the share of the draws that score lower."""
        return self._levels.searchsorted(log_probs) / DRAWS

    def edge(self, share: float) -> float:
        """The highest log-probability whose `prob` is below `share`."""
        return float(self._levels[round(share * DRAWS) - 1])


class GappedTail:
    """For rows with gaps or given cells, each of which has a distribution of its own.

    A row is ranked by its likeliest component's joint density. Under one component, the depth of a
    log-density below its peak is a sum: half a chi-squared for the Gaussian cells, and each
    category's -log p. A gamma distribution with that sum's three cumulants stands for it, which is
    exact for Gaussian cells alone. Where components overlap, the result is somewhat too high.
    """

    def __init__(self, mixture: Distribution) -> None:
        cumulants = np.empty((mixture.width, 3, mixture.components))
        cumulants[:] = [[0.5], [0.5], [1.0]]
        for place, table in mixture.tables.items():
            cumulants[place] = _surprise_cumulants(table)
        self._cumulants = np.ascontiguousarray(cumulants.transpose(1, 0, 2))
        self._is_gaussian = ~np.isin(np.arange(mixture.width), list(mixture.tables))

    def prob(self, scores: Outputs, scored: Array, log_rarity: Array) -> Array:
        """From what `Programs.score` gave for the `scored` parts, and each row's `log_rarity`."""
        mean, variance, third = scored.astype(np.float64) @ self._cumulants
        variance = np.maximum(variance, _LEAST_VARIANCE)
        scale = np.maximum(third / (2 * variance), 0.1 * np.sqrt(variance))
        shape, joint = variance / scale**2, scores["joint"] + log_rarity[:, None]
        with np.errstate(all="ignore"):
            depth = scores["prior"] + scores["peak"] - joint.max(axis=1, keepdims=True)
            beyond = special.gammaincc(shape, np.maximum(shape + (depth - mean) / scale, 0))
            # Where a component or the row is impossible, `fmax` turns the NaN into 0.
            total = np.fmax(np.exp(scores["prior"]) * beyond, 0).sum(axis=1)
        if not (has_gaussians := scored @ self._is_gaussian).all():
            # Categories alone have a mass, which no smooth curve may fall below.
            own = np.exp(np.where(has_gaussians[:, None], -np.inf, joint)).sum(axis=1)
            total = np.fmax(total, own)
        return np.minimum(total, 1)  # type: ignore[no-any-return]


def _surprise_cumulants(table: Array) -> list[Array]:
    """The first three cumulants of -log p(category), for each component."""
    surprise = -np.log(table, where=table > 0, out=np.zeros_like(table))
    mean = (table * surprise).sum(axis=1)
    return [mean, *((table * (surprise - mean[:, None]) ** n).sum(axis=1) for n in (2, 3))]

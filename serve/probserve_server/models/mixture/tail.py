"""How unusual a row is: the share of the model's own rows that are less likely."""

import numpy as np
from scipy import special

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture.distribution import Distribution

DRAWS = 10_000
SEED = 0

# Categories make many rows equally likely, and rounding must not put them in an order.
_TIE = 1e-9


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
    """For rows with gaps or given cells, each of which has a distribution of its own."""

    MODE = "max"

    def __init__(self, mixture: Distribution) -> None:
        cumulants = np.empty((mixture.width, 3, mixture.components))
        cumulants[:] = [[0.5], [0.5], [1]]
        for place, table in mixture.tables.items():
            cumulants[place] = _surprise_cumulants(table)
        self._cumulants = cumulants.reshape(mixture.width, -1)

    def prob(self, scores: Outputs, scored: Array, log_rarity: Array) -> Array:
        mean, variance, third = np.split(scored @ self._cumulants, 3, axis=1)
        with np.errstate(all="ignore"):
            variance = np.maximum(variance, _TIE**2)
            scale = np.maximum(third / (2 * variance), 0.1 * np.sqrt(variance))
            shape = variance / scale**2
            joint = scores["joint"]
            level = joint.max(axis=1) if self.MODE == "max" else special.logsumexp(joint, axis=1)
            depth = scores["prior"] + scores["peak"] - (level + log_rarity)[:, None]
            beyond = special.gammaincc(shape, np.maximum(shape + (depth - mean) / scale, 0))
        total: Array = np.nan_to_num(np.exp(scores["prior"]) * beyond).sum(axis=1)
        return np.minimum(total, 1)


def _surprise_cumulants(table: Array) -> list[Array]:
    """The first three cumulants of -log p(category), for each component."""
    surprise = -np.log(table, where=table > 0, out=np.zeros_like(table))
    mean = (table * surprise).sum(axis=1)
    return [mean, *((table * (surprise - mean[:, None]) ** n).sum(axis=1) for n in (2, 3))]

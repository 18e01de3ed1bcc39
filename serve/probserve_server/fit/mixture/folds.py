"""Judging parameters by rows that they were not fitted to."""

from collections.abc import Iterator

import numpy as np

from probserve_server.fit.mixture.em import Em
from probserve_server.fit.mixture.factor import Parameters

_FOLDS = 5
_HELD_ROWS = 3000
_REFIT_STEPS = 8


class Folds:
    """Five random folds, or as few of them as hold about 3,000 rows."""

    def __init__(self, em: Em, seed: int) -> None:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(em.data.known_cells))
        size = min(-(-len(rows) // _FOLDS), _HELD_ROWS)
        starts = range(0, min(len(rows), _HELD_ROWS - size // 2), size)
        self.held = [rows[start : start + size] for start in starts]
        self.held_rows = sum(map(len, self.held))
        self._em = em
        self._rests = [em.on_rows(np.setdiff1d(rows, held)) for held in self.held]

    def refits(self, parameters: Parameters) -> Iterator[Parameters]:
        """For each fold. A few steps on the other rows alone are enough to forget it."""
        return (rest.run(parameters, steps=_REFIT_STEPS).parameters for rest in self._rests)

    def log_likelihood(self, parameters: Parameters) -> float:
        """Of all the held-out rows."""
        pairs = zip(self._rests, self.refits(parameters), strict=True)
        return sum(self._em.log_likelihood(own) - rest.log_likelihood(own) for rest, own in pairs)

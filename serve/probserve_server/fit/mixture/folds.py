"""Judging parameters by rows that they were not fitted to."""

from collections.abc import Iterator

import numpy as np

from probserve_server.fit.mixture import eager
from probserve_server.fit.mixture.em import Em
from probserve_server.fit.mixture.factor import Parameters
from probserve_server.fit.mixture.strays import without_strays
from probserve_server.models.mixture.spec import MixtureSpec

_FOLDS = 5
_HELD_ROWS = 3000
_REFIT_STEPS = 8
_CLIPPED_SHARE = 0.02


class Folds:
    """Random folds, or as few of them as hold about 3,000 rows."""

    def __init__(self, em: Em, seed: int, count: int = _FOLDS) -> None:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(em.data.known_cells))
        size = min(-(-len(rows) // count), _HELD_ROWS)
        starts = range(0, min(len(rows), _HELD_ROWS - size // 2), size)
        self.held = [rows[start : start + size] for start in starts]
        self.held_rows = sum(map(len, self.held))
        self._data = em.data
        self._rests = [em.on_rows(np.setdiff1d(rows, held)) for held in self.held]

    def refits(self, parameters: Parameters) -> Iterator[Parameters]:
        """For each fold. A few steps on the other rows alone are enough to forget it."""
        for rest in self._rests:
            found = rest.run(parameters, steps=_REFIT_STEPS).parameters
            yield without_strays(found, len(self._data.cells)) if self._data.types else found

    def log_likelihood(self, parameters: Parameters) -> float:
        """The mean over the held-out rows, with the lowest few raised to the next.

        Otherwise one mistake in the table would outweigh all the other rows.
        """
        data, rows = self._data, np.concatenate(self.held)
        spec = MixtureSpec(components=len(parameters["weights"]), factors=data.factors)
        pairs = zip(self.held, self.refits(parameters), strict=True)
        scores = np.hstack(
            [eager.score(spec, own, data.cells[h])["typicality"] for h, own in pairs]
        )
        least = np.quantile(scores, _CLIPPED_SHARE, method="higher")
        return float(np.mean(np.maximum(scores, least) + data.log_terms[rows]))

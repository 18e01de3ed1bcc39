"""Judging parameters by rows that they were not fitted to."""

from collections.abc import Iterator, Sequence

import numpy as np

from probserve_server.fit.mixture import eager
from probserve_server.fit.mixture.em import Em
from probserve_server.fit.mixture.factor import Parameters
from probserve_server.fit.mixture.strays import without_strays
from probserve_server.models.calls import Array
from probserve_server.models.mixture.spec import FactorSpec, MixtureSpec

_FOLDS = 5
_HELD_ROWS = 3000
_REFIT_STEPS = 8
_DETAILED = 10
_CLIPPED_SHARE = 0.02


class Folds:
    """Random folds, or as few of them as hold about 3,000 rows."""

    def __init__(self, em: Em, seed: int, count: int = _FOLDS) -> None:
        rows = np.flatnonzero(em.data.known_cells)
        groups = _copies(em.data.cells[rows], em.data.factors)
        distinct = groups.max() + 1
        random = np.random.default_rng(seed)
        places = random.permutation(distinct)[groups]
        size = min(-(-distinct // count), _HELD_ROWS)
        starts = range(0, min(distinct, _HELD_ROWS - size // 2), size) if distinct > 1 else ()
        folds = [(places >= start) & (places < start + size) for start in starts]
        self.held = [random.permutation(rows[fold])[:_HELD_ROWS] for fold in folds]
        self.held_rows = sum(min(size, distinct - start) for start in starts)
        """Not counting copies."""
        self._data = em.data
        self._rests = [em.on_rows(rows[~fold]) for fold in folds]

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


def _copies(cells: Array, factors: Sequence[FactorSpec]) -> Array:
    """A number for each row, from 0, which its copies share, so that they are held out with it.

    Rows are copies only if they are too detailed to be equal by chance.
    """
    keys = np.ascontiguousarray(np.nan_to_num(cells, nan=np.inf)).view(f"V{8 * cells.shape[1]}")
    _, firsts, groups = np.unique(keys[:, 0], return_index=True, return_inverse=True)
    if len(firsts) == len(cells):
        return np.arange(len(cells))
    is_gaussian = np.array([not count for factor in factors for count in factor.categories])
    rarity = np.zeros(len(firsts))
    for column in cells[firsts][:, is_gaussian].T:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        rarity += np.where(np.isnan(column), 0, np.log(len(column) / counts[places]))
    is_detailed = (rarity > np.log(_DETAILED * len(firsts)))[groups]
    numbers = np.where(is_detailed, firsts[groups], np.arange(len(cells)))
    return np.unique(numbers, return_inverse=True)[1]

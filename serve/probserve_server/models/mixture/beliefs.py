"""What a row's other cells say about each cell: imputation, and why a row is odd."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture.columns.base import Belief, Normal
from probserve_server.models.mixture.distribution import Distribution
from probserve_server.models.mixture.layout import Encoded, Group, Layout
from probserve_server.models.mixture.programs import Programs
from probserve_server.models.normal import HALF_LOG_TAU

# Taking a larger log-density back out of a row's would leave too few digits.
_LARGEST_REMOVABLE = 1e6


class Beliefs:
    """Belongs to the stepping thread. Rows and parts are as in `Layout`."""

    def __init__(self, layout: Layout, mixture: Distribution, programs: Programs) -> None:
        self._layout, self._programs, self._tables = layout, programs, mixture.tables
        is_gaussian = np.array([place not in mixture.tables for place in range(mixture.width)])
        self._gaussian_index = np.cumsum(is_gaussian) - 1

    def impute(self, cells: Array, scores: Outputs) -> Array:
        """`scores` are from `Programs.of_gaps`. An impossible row's gaps stay NaN."""
        filled, shares = cells.copy(), scores["responsibilities"][:, None]
        gaps = np.isnan(cells)
        with np.errstate(all="ignore"):
            for group in self._layout.groups:
                if gaps[:, group.columns].any():
                    belief = Belief(shares, self._parts(group, scores))
                    filled[:, group.columns] = group.type.expected(belief)
        return np.where(gaps, filled, cells)

    def explain(self, cells: Array, encoded: Encoded) -> Outputs:
        """`expected` and `column_tail_prob`, each given the row's other known cells."""
        expected, tails, in_doubt = self._of_cells(cells, encoded.parts)
        for rows, columns in _in_batches(np.argwhere(in_doubt), max(len(cells), 64)):
            parts = encoded.parts[rows]
            parts[self._layout.owners == columns[:, None]] = np.nan
            again = self._of_cells(cells[rows], parts)
            for found, better in zip((expected, tails), again, strict=False):
                found[rows, columns] = better[np.arange(len(rows)), columns]
        tails[encoded.log_rarity == -np.inf] = 0
        tails[np.isnan(cells)] = np.nan
        return {"expected": expected, "column_tail_prob": np.minimum(tails, 1)}

    def _of_cells(self, cells: Array, parts: Array) -> tuple[Array, Array, Array]:
        """The third marks the cells that have to be worked out again, as gaps."""
        scores = self._programs.of_cells(parts)
        expected, tails = np.empty((2, *cells.shape))
        in_doubt = np.empty(cells.shape, bool)
        with np.errstate(all="ignore"):
            for group in self._layout.groups:
                models, columns = self._parts(group, scores), group.columns
                own = sum(map(_log_density, (parts[:, p] for p in group.places), models))
                in_doubt[:, columns] = ~(np.abs(own).max(axis=2) < _LARGEST_REMOVABLE)
                belief = Belief(special.softmax(scores["joint"][:, None] - own, axis=2), models)
                expected[:, columns] = group.type.expected(belief)
                tails[:, columns] = group.type.tail_prob(cells[:, columns], belief)
                tails[:, columns] += 0 * belief.shares[..., 0]
        return expected, tails, in_doubt

    def _parts(self, group: Group, scores: Outputs) -> list[Normal | Array]:
        return [
            np.stack([self._tables[place] for place in places])
            if categories
            else Normal(*(scores[n].mT[:, self._gaussian_index[places]] for n in Normal._fields))
            for categories, places in zip(group.type.parts, group.places, strict=True)
        ]


def _log_density(part: Array, model: Normal | Array) -> Array:
    """[rows, columns, components]; 0 for a gap."""
    if isinstance(model, Normal):
        squares = (part[..., None] - model.means) ** 2 / model.variances
        logs = -0.5 * (squares + np.log(model.variances)) - HALF_LOG_TAU
    else:
        codes = np.nan_to_num(part).astype(np.intp)
        logs = np.log(model.mT[np.arange(len(model)), codes])
    return np.where(np.isnan(part)[..., None], 0, logs)


def _in_batches(cells: Array, size: int) -> Iterator[Array]:
    """Pairs of a row and a column, as rows and columns."""
    return (cells[start : start + size].T for start in range(0, len(cells), size))

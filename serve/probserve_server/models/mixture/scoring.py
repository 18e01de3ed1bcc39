"""Scores of rows of typed columns, with gaps and given cells."""

from typing import NamedTuple

import numpy as np

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture.distribution import Distribution
from probserve_server.models.mixture.layout import Encoded, Layout
from probserve_server.models.mixture.programs import Programs
from probserve_server.models.mixture.tail import GappedTail


class Rows(NamedTuple):
    """A step's rows. Masks are bool [rows, columns]."""

    cells: Array
    given: Array
    scored: Array
    encoded: Encoded
    has_jacobian: Array | bool = True
    """By row. A scaled model's score has none, unless a cell is given."""

    def total(self, terms: Array) -> Array:
        """Over each row's scored cells."""
        return terms.sum(axis=1, where=self.scored)  # type: ignore[no-any-return]


class Scorer:
    def __init__(self, layout: Layout, mixture: Distribution, programs: Programs) -> None:
        self._layout, self._programs = layout, programs
        self._tail, self._is_scaled = GappedTail(mixture), mixture.is_scaled

    def rows(self, values: Array, conditions: Array | None = None) -> Rows:
        if conditions is None:
            cells, given = values, np.zeros(values.shape, bool)
        else:
            cells = np.where(given := ~np.isnan(conditions), conditions, values)
        scored = ~(np.isnan(cells) | given)
        has_jacobian = np.asarray(given.any(axis=1)) if self._is_scaled else True
        return Rows(cells, given, scored, self._layout.encode(cells), has_jacobian)

    def score(self, rows: Rows) -> Outputs:
        """What `Programs.score` gives, with `log_prob` in the caller's units."""
        given = self._known_parts(rows, rows.given) if rows.given.any() else None
        return outward(rows, self._programs.score(rows.encoded.parts, given))

    def approximate_tail(self, rows: Rows, scores: Outputs) -> Array:
        scored = self._known_parts(rows, rows.scored)
        return self._tail.prob(scores, scored, rows.total(rows.encoded.log_rarity))

    def _known_parts(self, rows: Rows, mask: Array) -> Array:
        return mask[:, self._layout.owners] & ~np.isnan(rows.encoded.parts)


def outward(rows: Rows, scores: Outputs) -> Outputs:
    """Scores of the rows' parts, as those of the rows.

    `typicality` is `log_prob` without the Jacobian. Rows are ranked by it, since a density in the
    caller's units would make every large amount look odd, only because it is spread more thinly.
    """
    typicality = scores["log_prob"] + rows.total(rows.encoded.log_rarity)
    log_prob = typicality + rows.total(rows.encoded.log_jacobian) * rows.has_jacobian
    return scores | {"log_prob": log_prob, "typicality": typicality}

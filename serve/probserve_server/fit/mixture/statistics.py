"""The pass over a small table, on the host.

A component's log-density is linear in a row's sufficient statistics, and so are the sums that EM
needs. With those statistics at hand, a step is two products, with no graph to trace.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from probserve_server.fit.mixture.categories import CategoricalFit
from probserve_server.fit.mixture.expectation import Terms
from probserve_server.fit.mixture.factor import FactorFit, Parameters
from probserve_server.fit.mixture.gaussians import FullFit, GaussianFit
from probserve_server.models.calls import Array
from probserve_server.models.mixture.patterns import pattern_numbers
from probserve_server.models.normal import HALF_LOG_TAU

Collect = Callable[[Array], Parameters]
"""From responsibilities [rows, components]: the sums that the factor's `update` needs."""

_MOST_STATISTICS = 1 << 24
_FEW_PATTERNS = 256
_ROWS_A_PATTERN = 4
# Squares about one centre cancel. This many of the narrowest deviations from it, 4 digits are left.
_REACH = 1e6
_NO_SHARE = -600  # Below this, an exponential is slow, and changes no sum.


def suits(cells: Array, factors: Sequence[tuple[FactorFit, slice]]) -> bool:
    """Whether the statistics are small, few and accurate enough."""
    for factor, columns in factors:
        own = cells[:, columns]
        if (
            isinstance(factor, GaussianFit)
            and (abs(own - factor.centre) > _REACH * np.sqrt(factor.floors)).any()
        ):
            return False
        if isinstance(factor, FullFit):
            patterns = pattern_numbers(np.isnan(own)).max() + 1
            if max(len(cells), 64 * patterns) * factor.width**2 > 2 * _MOST_STATISTICS:
                return False
            if patterns > max(_FEW_PATTERNS, len(cells) / _ROWS_A_PATTERN):
                return False
    return cells.size <= _MOST_STATISTICS


class HostExpectation:
    """Gives what `Expectation` does."""

    def __init__(self, cells: Array, factors: Sequence[tuple[FactorFit, slice]]) -> None:
        self._statistics = [_statistics(factor, cells[:, columns]) for factor, columns in factors]

    def __call__(self, terms: Terms) -> dict[str, Any]:
        pairs = zip(self._statistics, terms["factors"], strict=True)
        densities, collectors = zip(*(own.expect(found) for own, found in pairs), strict=True)
        # NumPy reduces over a short axis quickly only if it is the first.
        joint = np.ascontiguousarray(reduce(np.add, densities).T) + terms["log_weights"][:, None]
        best = joint.max(axis=0)
        shares = np.exp(np.maximum(joint - best, _NO_SHARE))
        shares /= (totals := shares.sum(axis=0))
        by_row = np.ascontiguousarray(shares.T)
        return {
            "log_likelihood": (best + np.log(totals)).sum(),
            "counts": shares.sum(axis=1),
            "factors": [collect(by_row) for collect in collectors],
        }


class _Categories:
    """Only the cells that differ from their column's commonest are listed."""

    def __init__(self, factor: CategoricalFit, cells: Array) -> None:
        codes = factor.codes(cells)
        self._usual = np.array([np.bincount(column).argmax() for column in codes.T])
        rows, columns = np.nonzero(codes != self._usual)
        # A cell's entry is its code and its column, since a gap's code is that of any column.
        entries, places = np.unique(
            codes[rows, columns] * factor.width + columns, return_inverse=True
        )
        self._codes, self._columns = np.divmod(entries, factor.width)
        self._flags = sparse.csr_array(
            (np.ones(len(rows)), (rows, places)), (len(cells), len(entries))
        )

    def expect(self, terms: Parameters) -> tuple[Array, Collect]:
        logs = np.maximum(terms["logs"], 10 * _NO_SHARE)
        usual = self._usual[self._columns]

        def collect(shares: Array) -> Parameters:
            counts, listed = np.zeros(logs.shape), self._flags.T @ shares
            np.add.at(counts, self._usual, np.ones(len(shares)) @ shares)
            np.add.at(counts, self._codes, listed)
            np.subtract.at(counts, usual, listed)
            return {"counts": np.maximum(counts, 0)}

        return self._flags @ (logs[self._codes] - logs[usual]) + logs[self._usual].sum(0), collect


class _Independent:
    """For each cell: 1, x and x squared, or zeros for a gap."""

    def __init__(self, factor: GaussianFit, cells: Array) -> None:
        self._centre, known = factor.centre, ~np.isnan(cells)
        offsets = np.where(known, cells - self._centre, 0)
        powers = np.hstack([known, offsets, offsets**2])
        self._powers = powers if known.mean() > 0.25 else sparse.csr_array(powers)

    def expect(self, terms: Parameters) -> tuple[Array, Collect]:
        means, precisions = terms["means"] - self._centre, terms["precisions"]
        constant = -0.5 * precisions * means**2 - terms["log_scales"]

        def collect(shares: Array) -> Parameters:
            known, first, second = np.split((self._powers.T @ shares).T, 3, axis=1)
            unseen = ((np.ones(len(shares)) @ shares)[:, None] - known) * terms["variances"]
            offsets = first - known * means
            return {"offsets": offsets, "scatter": second - means * (first + offsets) + unseen}

        return self._powers @ np.hstack(
            [constant, precisions * means, -0.5 * precisions]
        ).T, collect


class _Dependent:
    """The products of all pairs of (1, x), with 0 for a gap. Each pattern has its own weights."""

    def __init__(self, factor: GaussianFit, cells: Array) -> None:
        self._centre, patterns = factor.centre, pattern_numbers(np.isnan(cells))
        self._order = np.argsort(patterns, kind="stable")
        self._back, cells = np.argsort(self._order), cells[self._order]
        edges = np.searchsorted(patterns[self._order], np.arange(patterns.max() + 2))
        self._known = ~np.isnan(cells[edges[:-1]])
        affine = np.hstack([np.ones((len(cells), 1)), np.nan_to_num(cells - self._centre)])
        self._pairs = left, right = np.triu_indices(factor.width + 1)
        self._rows = [slice(*span) for span in pairwise(edges.tolist())]
        self._products = affine[:, left] * affine[:, right]

    def expect(self, terms: Parameters) -> tuple[Array, Collect]:
        known = self._known[:, None, :, None]
        both, covariances = known & known.mT, terms["covariances"]
        blocks = np.where(both, covariances, np.eye(known.shape[2]))
        precisions = np.linalg.inv(blocks) * both
        # From (1, x) to the known cells' offsets from each mean.
        means = (terms["means"] - self._centre)[:, :, None]
        to_offsets = np.dstack([-means, np.broadcast_to(np.eye(means.shape[1]), covariances.shape)])
        pull = precisions @ to_offsets
        left, right = self._pairs
        weights = (to_offsets.mT @ pull)[..., left, right] * np.where(left == right, -0.5, -1)
        weights[..., 0] -= 0.5 * np.linalg.slogdet(blocks)[1] + HALF_LOG_TAU * known.sum((2, 3))

        def collect(shares: Array) -> Parameters:
            shares = shares.take(self._order, axis=0)
            totals = np.stack([shares[rows].T @ self._products[rows] for rows in self._rows])
            squares = np.empty((*totals.shape[:2], *[to_offsets.shape[2]] * 2))
            squares[..., left, right] = squares[..., right, left] = totals
            filling = np.where(known, to_offsets, covariances @ pull)
            unseen = (covariances - covariances @ precisions @ covariances) * ~(known | known.mT)
            weighted = filling @ squares
            scatter = weighted @ filling.mT + squares[..., :1, :1] * unseen
            return {"offsets": weighted[..., 0].sum(axis=0), "scatter": scatter.sum(axis=0)}

        densities = [self._products[r] @ own.T for r, own in zip(self._rows, weights, strict=True)]
        return np.concatenate(densities).take(self._back, axis=0), collect


def _statistics(factor: FactorFit, cells: Array) -> _Categories | _Independent | _Dependent:
    if isinstance(factor, CategoricalFit):
        return _Categories(factor, cells)
    assert isinstance(factor, GaussianFit)
    return _Dependent(factor, cells) if isinstance(factor, FullFit) else _Independent(factor, cells)

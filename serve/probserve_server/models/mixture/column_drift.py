"""Which column is drifting: how many of its cells are low or high, beside the model's own draws."""

from collections.abc import Sequence

import numpy as np

from probserve_server.models.base import ColumnShape
from probserve_server.models.calls import Array
from probserve_server.models.drift import Amounts, DriftMonitor, Statistic
from probserve_server.models.mixture.columns.time import DAY

MOST_COLUMNS = 128
_END = 0.2
_SEEN_ROWS = 256  # Of a larger step, evenly spaced rows stand for all.
_NAME_LENGTH = 128

_KNOWN = Statistic("mixture_column_cells", "Known cells.", "column")
_LOW = Statistic("mixture_column_low_cells", "Those that were low, or a rare label.", "column")
_HIGH = Statistic("mixture_column_high_cells", "Those that were high, or a common label.", "column")
_MISSING = Statistic("mixture_column_missing_cells", "Missing cells.", "column")
_UNSEEN = Statistic("mixture_column_unseen_cells", "Cells that held a new label.", "column")
_EXPECTED_LOW = Statistic(
    "mixture_column_expected_low_ratio", "The share of its own draws that is low.", "column", True
)
_EXPECTED_HIGH = Statistic(
    "mixture_column_expected_high_ratio", "The share that is high.", "column", True
)


class ColumnDrift:
    """Each column has two cuts, which leave about a fifth of the draws at either end.

    Labels are in order of frequency, and times by the time of day or, for dates, the weekday.
    """

    def __init__(self, monitor: DriftMonitor, columns: Sequence[ColumnShape], draws: Array) -> None:
        """`draws` is [rows, columns], of which the first `MOST_COLUMNS` are watched."""
        self._monitor, columns = monitor, columns[:MOST_COLUMNS]
        self._ranks = {
            place: _ranks(draws[:, place], column.categories)
            for place, column in enumerate(columns)
            if column.categories
        }
        self._cycles = {
            place: DAY if (draws[:, place] % DAY).any() else 7 * DAY
            for place, column in enumerate(columns)
            if column.type == "time"
        }
        self._low, self._high = np.transpose([_cuts(c) for c in self._ordered(draws.copy()).T])
        names = [column.name[:_NAME_LENGTH] or str(place) for place, column in enumerate(columns)]
        keys = [f"{n} ({place})" if names.count(n) > 1 else n for place, n in enumerate(names)]
        for statistic in (_KNOWN, _LOW, _HIGH, _MISSING, _UNSEEN, _EXPECTED_LOW, _EXPECTED_HIGH):
            monitor.declare(statistic, keys)
        own = self._count(draws.copy(), np.full(len(draws), 1 / len(draws)))
        monitor.add({_EXPECTED_LOW: own[_LOW], _EXPECTED_HIGH: own[_HIGH]})
        self._watch = monitor.deferred(self._count, "cells", "weights")
        self._ones = np.ones(_SEEN_ROWS)

    def watch(self, cells: Array) -> None:
        """For a step's rows, with NaN for a gap."""
        if len(cells) <= _SEEN_ROWS:
            seen, weights = cells[:, :MOST_COLUMNS].copy(), self._ones[: len(cells)]
        else:
            rows = np.arange(_SEEN_ROWS) * len(cells) // _SEEN_ROWS
            seen, weights = cells[rows, :MOST_COLUMNS], np.diff(rows, append=len(cells))
        self._watch({"cells": seen, "weights": weights})

    def count_unseen(self, unknown: Array) -> None:
        self._monitor.add({_UNSEEN: np.count_nonzero(unknown[:, :MOST_COLUMNS], axis=0)})

    def _count(self, cells: Array, weights: Array) -> Amounts:
        missing, ordered = weights @ np.isnan(cells), self._ordered(cells)
        return {
            _KNOWN: weights.sum() - missing,
            _MISSING: missing,
            _LOW: weights @ (ordered < self._low),
            _HIGH: weights @ (ordered > self._high),
        }

    def _ordered(self, cells: Array) -> Array:
        """In place."""
        for place, ranks in self._ranks.items():
            cells[:, place] = ranks[np.nan_to_num(cells[:, place], nan=-1).astype(np.intp)]
        for place, cycle in self._cycles.items():
            cells[:, place] %= cycle
        return cells


def _ranks(codes: Array, categories: int) -> Array:
    """Each code's place from the rarest; then a new label's, which is lower; then a gap's."""
    counts = np.bincount(codes.astype(np.intp), minlength=categories)
    return np.array([*np.argsort(np.argsort(counts, kind="stable")), -1, np.nan])


def _cuts(draws: Array) -> tuple[float, float]:
    """Values below the first are low, and those above the second are high."""
    values, counts = np.unique(draws, return_counts=True)
    if len(values) == 1:
        return values[0], values[0]
    below = np.cumsum(counts[:-1]) / len(draws)
    low, high = (int(np.abs(below - share).argmin()) for share in (_END, 1 - _END))
    return values[low + 1], values[high]

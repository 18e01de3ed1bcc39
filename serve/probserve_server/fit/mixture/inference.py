"""Which type each column has, judged from its cells."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from probserve_server.errors import InvalidInput
from probserve_server.fit.mixture.fields import Field
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Column
from probserve_server.models.mixture.columns.category import Category
from probserve_server.models.mixture.columns.count import Count
from probserve_server.models.mixture.columns.positive import Positive
from probserve_server.models.mixture.columns.real import Real
from probserve_server.models.mixture.columns.time import Time
from probserve_server.models.mixture.columns.zero_inflated import ZeroInflated

_SMALL_COUNT = 20
_NARROW_COUNT = 8
_FEW_VALUES = 10
_ROWS_A_VALUE = 3
_POINT_ROWS = 10
_POINT_LEADS = ((0.1, 3), (0.02, 8))
"""A point mass has one of these shares of the rows, and so many times those of any other value."""
_SKEW_GAIN = 0.01
_NEAR_ONE = 0.9
_CLOSE_CORRELATION = 0.9
_CORRELATED_ROWS = 2000
_LARGEST_WHOLE = 2**52


def column_types(fields: Sequence[Field]) -> tuple[Column, ...]:
    """For each, the one that was asked for, or else the one that suits."""
    return tuple(map(_column_type, fields, _follow_another(fields)))


def _column_type(field: Field, follows_another: bool) -> Column:
    known = field.known
    match field.type or _inferred(known, follows_another):
        case "category":
            return Category.of(known, len(field.labels))
        case "time":
            return Time.of(known, field.zoned)
        case "count":
            _require(field, _is_whole(known) & (known >= 0), "whole numbers from 0")
            return Count.of(known)
        case "zero-inflated":
            return _zero_inflated(known, is_asked=bool(field.type))
        case "positive":
            _require(field, known > 0, "numbers above 0; zero-inflated also has 0")
            return _positive(known, is_share=not field.type and _is_share(known))
    return Real(whole=None if field.type else _rounds(known))


def _inferred(known: Array, follows_another: bool) -> str:
    if _is_count(known, follows_another):
        return "count"
    if _is_share(known):
        return "zero-inflated" if _points(known) or np.isin(known, (0, 1)).any() else "positive"
    if _points(known) or (known.min() == 0 and _is_amount(known[known > 0])):
        return "zero-inflated"
    return "positive" if _is_amount(known) else "real"


def _follow_another(fields: Sequence[Field]) -> list[bool]:
    """Whether each column's ranks are closely correlated with those of another of numbers."""
    step = 1 + len(fields[0].cells) // _CORRELATED_ROWS
    cells = [field.cells[::step] * (not field.labels) for field in fields]
    ranks, known = np.transpose([*map(_centred_ranks, cells)]), ~np.isnan(cells).T
    squares = (ranks**2).T @ known
    correlations = ranks.T @ ranks / np.maximum(np.sqrt(squares * squares.T), 1)
    np.fill_diagonal(correlations, 0)
    return list(np.abs(correlations).max(axis=0) > _CLOSE_CORRELATION)


def _centred_ranks(cells: Array) -> Array:
    """How many cells are lower, less how many are higher; 0 for a gap."""
    ordered = np.sort(cells[~np.isnan(cells)])
    lead = ordered.searchsorted(cells) + ordered.searchsorted(cells, "right") - len(ordered)
    return np.where(np.isnan(cells), 0.0, lead)


def _is_count(known: Array, follows_another: bool) -> bool:
    """Other whole numbers lose little as a density, and then keep their correlations."""
    if known.min() < 0 or not _is_whole(known).all():
        return False
    if _has_few_values(known) or not len(rest := known[~np.isin(known, [0, *_points(known)])]):
        return True
    low, middle, high = np.quantile(rest, [0.25, 0.5, 0.75])
    return bool(middle <= _SMALL_COUNT or high - low <= _NARROW_COUNT) and not follows_another


def _has_few_values(known: Array) -> bool:
    return len(np.unique(known)) <= min(_FEW_VALUES, len(known) / _ROWS_A_VALUE)


def _is_share(known: Array) -> bool:
    return bool(known.min() >= 0 and _NEAR_ONE < known.max() <= 1 and np.ptp(known))


def _is_amount(known: Array) -> bool:
    """Whether it is above 0, and either skewed or so near 0 that a Gaussian would cross it."""
    if not len(known) or known.min() <= 0 or not np.ptp(known):
        return False
    logs = np.log(known)
    gain = np.log(known.std() / (logs.std() or 1)) - logs.mean()
    return bool(gain > _SKEW_GAIN or known.min() < known.std() / 4)


def _points(known: Array) -> tuple[float, ...]:
    """The values that stand out as common, or all of them if there are few, as in a price list."""
    values, counts = np.unique(known, return_counts=True)
    if len(values) > 1 and _has_few_values(known) and np.sum(counts == 1) <= len(known) / 100:
        return tuple(values.tolist())
    order = np.argsort(-counts, kind="stable")
    counts = counts[order]
    # Among not many values, the middle ones of any bell are several times as common as the rest.
    most = _FEW_VALUES if len(values) > 3 * _FEW_VALUES else min(1, len(values) - 1)
    for size in range(most, 0, -1):
        least = min(max(share * len(known), lead * counts[size]) for share, lead in _POINT_LEADS)
        if counts[size - 1] >= max(least, _POINT_ROWS):
            return tuple(values[order[:size]].tolist())
    return ()


def _zero_inflated(known: Array, is_asked: bool) -> ZeroInflated:
    points, is_share = set(() if is_asked else _points(known)), not is_asked and _is_share(known)
    if is_share and known.max() == 1:
        points.add(1.0)
    rest = known[~np.isin(known, [0, *points])]
    is_signed = known.min() < 0 and not _is_amount(rest)
    if not points or 0 in known or (len(rest) and not is_signed):
        points.add(0.0)
    amount = Real(whole=_rounds(known)) if is_signed else _positive(known, is_share)
    return ZeroInflated(amount=amount, points=tuple(sorted(points)))


def _positive(known: Array, is_share: bool) -> Positive:
    if is_share:
        return Positive(share=True)
    # A power of two leaves many columns with equal types, which are then handled together.
    ceiling = 2 ** np.ceil(np.log2(1.5 * known.max() or 1))
    return Positive(whole=_rounds(known), ceiling=ceiling)


def _is_whole(known: Array) -> Array:
    return (known == np.floor(known)) & (np.abs(known) < _LARGEST_WHOLE)  # type: ignore[no-any-return]


def _rounds(known: Array) -> Literal[True] | None:
    return True if _is_whole(known).all() else None


def _require(field: Field, good: Array, expected: str) -> None:
    if not good.all():
        row = np.flatnonzero(~np.isnan(field.cells))[good.argmin()]
        raise InvalidInput(
            f"column {field.name} is {field.cells[row]:.12g} in row {row + 1}; "
            f"the type {field.type} has only {expected}"
        )

"""Which type a column has, judged from its cells."""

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

_LEAST_ROWS = 20  # Fewer cannot show a shape.
_SMALL_COUNT = 20
_NARROW_COUNT = 8
_FEW_VALUES = 10
_POINT_SHARE = 0.1
_POINT_RATIO = 3
_MOST_POINTS = 3
_SKEW_GAIN = 0.01
_LARGEST_WHOLE = 2**52


def column_type(field: Field) -> Column:
    """The one that was asked for, or else the one that suits."""
    known = field.known
    match field.type or _inferred(known):
        case "category":
            return Category.of(known, len(field.labels))
        case "time":
            return Time.of(known, field.zoned)
        case "count":
            _require(field, _is_whole(known) & (known >= 0), "whole numbers from 0")
            return Count.of(known)
        case "zero-inflated":
            return _zero_inflated(known)
        case "positive":
            _require(field, known > 0, "numbers above 0; zero-inflated also has 0")
            return Positive(whole=_rounds(known))
    return Real(whole=None if field.type else _rounds(known))


def _inferred(known: Array) -> str:
    if len(known) < _LEAST_ROWS:
        return "real"
    if _is_count(known):
        return "count"
    if _points(known) or (known.min() == 0 and _is_amount(known[known > 0])):
        return "zero-inflated"
    return "positive" if _is_amount(known) else "real"


def _is_count(known: Array) -> bool:
    """Larger whole numbers lose little as a density, and then keep their correlations."""
    if known.min() < 0 or not _is_whole(known).all():
        return False
    if len(np.unique(known)) <= _FEW_VALUES:
        return True
    low, middle, high = np.quantile(known[~np.isin(known, [0, *_points(known)])], [0.25, 0.5, 0.75])
    return bool(middle <= _SMALL_COUNT or high - low <= _NARROW_COUNT)


def _is_amount(known: Array) -> bool:
    """Whether it is above 0, and either skewed or so near 0 that a Gaussian would cross it."""
    if not len(known) or known.min() <= 0 or not np.ptp(known):
        return False
    logs = np.log(known)
    gain = np.log(known.std() / (logs.std() or 1)) - logs.mean()
    return bool(gain > _SKEW_GAIN or known.min() < known.std() / 4)


def _points(known: Array) -> tuple[float, ...]:
    """The values that are common, and several times as common as any other."""
    values, counts = np.unique(known, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    counts = counts[order]
    # Among few values, the middle ones of any bell are several times as common as the rest.
    most = _MOST_POINTS if len(values) > 2 * _FEW_VALUES else min(1, len(values) - 1)
    for size in range(most, 0, -1):
        if counts[size - 1] >= max(_POINT_SHARE * len(known), _POINT_RATIO * counts[size]):
            return tuple(values[order[:size]].tolist())
    return ()


def _zero_inflated(known: Array) -> ZeroInflated:
    points = set(_points(known))
    rest = known[~np.isin(known, [0, *points])]
    whole = _rounds(known)
    is_signed = known.min() < 0 and not _is_amount(rest)
    if not (is_signed and points):
        points.add(0.0)
    amount = Real(whole=whole) if is_signed else Positive(whole=whole)
    return ZeroInflated(amount=amount, points=tuple(sorted(points)))


def _is_whole(known: Array) -> Array:
    return (known == np.floor(known)) & (np.abs(known) < _LARGEST_WHOLE)  # type: ignore[no-any-return]


def _rounds(known: Array) -> Literal[True] | None:
    return True if len(known) >= _LEAST_ROWS and _is_whole(known).all() else None


def _require(field: Field, good: Array, expected: str) -> None:
    if not good.all():
        row = np.flatnonzero(~np.isnan(field.cells))[good.argmin()]
        raise InvalidInput(
            f"column {field.name} is {field.cells[row]:.12g} in row {row + 1}; "
            f"the type {field.type} has only {expected}"
        )

"""Maps of one column, with the arithmetic of scikit-learn's transformers. They run on the host.

A parameter is a number, or one for each column. NumPy's warnings must be off.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from probserve_server.models.calls import Array

Invertible = Literal["scale", "stretch", "box-cox", "yeo-johnson"]
POWERS = ("box-cox", "yeo-johnson")

_EPSILON = np.finfo(np.float64).eps


class Map(NamedTuple):
    """Each function takes cells, and then the parameters."""

    parameters: int
    forward: Callable[..., Array]
    """NaN outside its domain."""
    inverse: Callable[..., Array]
    """Infinite beyond its range."""
    log_slope: Callable[..., Array]


def _box_cox(x: Array, power: Array) -> Array:
    return np.where(x > 0, special.boxcox(x, power), np.nan)


def _inverse_box_cox(y: Array, power: Array) -> Array:
    logs = _logs(y, power)
    return np.where(logs == -np.inf, logs, np.exp(logs))


def _yeo_johnson(x: Array, power: Array) -> Array:
    logs, own = np.log1p(np.abs(x)), _on_its_side(x, power)
    return np.copysign(np.where(np.abs(own) < _EPSILON, logs, np.expm1(own * logs) / own), x)


def _inverse_yeo_johnson(y: Array, power: Array) -> Array:
    return np.copysign(np.expm1(_logs(np.abs(y), _on_its_side(y, power))), y)


def _on_its_side(x: Array, power: Array) -> Array:
    return np.where(x >= 0, power, 2 - power)


def _logs(y: Array, power: Array) -> Array:
    """log x, where y = (x^power - 1) / power."""
    return np.where(np.abs(power) < _EPSILON, y, np.log1p(np.maximum(power * y, -1)) / power)


MAPS = {
    "scale": Map(
        2,
        lambda x, shift, scale: (x - shift) / scale,
        lambda y, shift, scale: y * scale + shift,
        lambda x, shift, scale: -np.log(np.abs(scale)),
    ),
    "stretch": Map(
        2,
        lambda x, offset, gain: x * gain + offset,
        lambda y, offset, gain: (y - offset) / gain,
        lambda x, offset, gain: np.log(np.abs(gain)),
    ),
    "box-cox": Map(1, _box_cox, _inverse_box_cox, lambda x, power: (power - 1) * np.log(x)),
    "yeo-johnson": Map(
        1,
        _yeo_johnson,
        _inverse_yeo_johnson,
        lambda x, power: (_on_its_side(x, power) - 1) * np.log1p(np.abs(x)),
    ),
}

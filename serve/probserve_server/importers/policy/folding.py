"""Turning a route of dense layers, scalings and activations into dense layers alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.networks import LINEAR, Dense, Scaling
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import ACTIVATIONS

# Folded, an offset cancels inside a float32 sum, and leaves an error of about 1e-7 of its size.
_LARGEST_OFFSET = 10.0


@dataclass(frozen=True)
class Function:
    name: str
    activation: str
    slope: float | None = None


Step = Dense | Scaling | Function


def fold(route: list[Step], width: int) -> list[Dense]:
    """Dense layers, each with its activation, that do what the steps do to `width` inputs.

    The last is linear, unless the route ends in an activation, with or without a scaling after it.
    """
    layers: list[Dense] = []
    waiting: list[Scaling] = []
    for step in route:
        if isinstance(step, Scaling):
            waiting.append(step)
            continue
        is_open = bool(layers) and layers[-1].function == LINEAR
        if is_open and can_fold(waiting):
            layers[-1], waiting = _after(layers[-1], waiting), []
        if isinstance(step, Dense):
            layers.append(_before(step, waiting))
        else:
            if waiting or not is_open:
                layers.append(_before(_identity(step.name, layers, width), waiting))
            layers[-1] = _activated(layers[-1], step)
        waiting = []
    if not layers:
        raise FileError("the model has an output that passes through no dense layer")
    return [*layers[:-1], _after(layers[-1], waiting)]


def can_fold(scalings: Sequence[Scaling], weights: Array | float = 1.0) -> bool:
    """Whether their offsets stay small when each result is multiplied by its weight.

    A column that never varied has a gain of 1e7. Even the rounding of its input then counts, so
    only the model's own steps, in its own type, give its results.
    """
    offset: Array = np.zeros(())
    for step in scalings:
        offset = (offset + np.abs(step.centre)) * np.abs(step.factor) + np.abs(step.shift)
    return bool(np.all(offset * weights <= _LARGEST_OFFSET))


def _identity(name: str, layers: list[Dense], width: int) -> Dense:
    width = layers[-1].outputs if layers else width
    return Dense(name, np.eye(width), np.zeros(width))


def _before(layer: Dense, scalings: list[Scaling]) -> Dense:
    if not can_fold(scalings, abs(layer.kernel).max(axis=1, initial=1)):
        return replace(layer, scalings=tuple(scalings))
    for step in reversed(scalings):
        offset = np.broadcast_to(step.shift - step.centre * step.factor, layer.inputs)
        kernel = layer.kernel * np.reshape(step.factor, (-1, 1))
        layer = replace(layer, kernel=kernel, bias=layer.bias + offset @ layer.kernel)
    return layer


def _after(layer: Dense, scalings: list[Scaling]) -> Dense:
    for step in scalings:
        bias = (layer.bias - step.centre) * step.factor + step.shift
        layer = replace(layer, kernel=layer.kernel * step.factor, bias=bias)
    return layer


def _activated(layer: Dense, step: Function) -> Dense:
    for activation in ACTIVATIONS:
        if activation == step.activation:
            return replace(layer, function=(activation, step.slope))
    raise FileError(f"the activation {step.activation} of {step.name!r} is not supported")

"""The step that a pointwise ONNX operation adds to rows. None means that it has no such form."""

from dataclasses import replace
from typing import Any

import numpy as np

from probserve_server.importers.policy.folding import Function, Step
from probserve_server.importers.policy.networks import Dense, Scaling
from probserve_server.importers.policy.onnx.constants import POINTWISE
from probserve_server.importers.policy.onnx.curves import curve_steps, is_pointwise, run
from probserve_server.importers.policy.onnx.values import Clip, Draw, Noise, Rows, shared_steps
from probserve_server.importers.sources.onnx_files import Node
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import FloatType

DEVIATION = "Sub"
"""The step that takes an action from its own mean, as the density of a greedy action does."""

# What a constant on the right is to a scaling, and the value with which it changes nothing.
_SCALINGS = {"Add": ("shift", 0), "Sub": ("centre", 0), "Mul": ("gain", 1), "Div": ("divisor", 1)}


def apply(node: Node, inputs: list[Any]) -> Rows | Noise | None:
    if any(isinstance(value, Noise) for value in inputs):
        return _with_noise(node, *sorted(inputs, key=lambda value: not isinstance(value, Noise)))
    varying = [value for value in inputs if isinstance(value, Rows)]
    if len(varying) > 1:
        return _combined(node, *varying) if len(varying) == len(inputs) else None
    rows: Rows = varying[0]
    operands = [rows.per_column(x) if isinstance(x, np.ndarray) else x for x in inputs]
    if any(
        found is None and given is not None for found, given in zip(operands, inputs, strict=True)
    ):
        return None
    shape = np.broadcast_shapes(*(x.shape for x in inputs if x is not None))
    is_double = any(getattr(x, "dtype", None) == np.float64 for x in inputs)
    result = _scaled(node, rows, operands, "float64" if is_double else "float32")
    result = result or _curved(node, rows, operands)
    return replace(result, shape=shape) if result else None


def _scaled(node: Node, rows: Rows, operands: list[Any], dtype: FloatType) -> Rows | None:
    if node.op == "Neg":
        return rows.then(Scaling(node.name, dtype, gain=-1.0))
    if node.op not in _SCALINGS or (node.op == "Div" and operands[1] is rows):
        return None
    constant: Array = operands[1] if operands[0] is rows else operands[0]
    if node.op == "Sub" and operands[0] is constant:
        return rows.then(Scaling(node.name, dtype, centre=constant, gain=-1.0))
    role, neutral = _SCALINGS[node.op]
    if (constant == neutral).all():
        return rows
    last = rows.steps[-1] if rows.steps else None
    # A layer on anything but a matrix is exported as a product, and then a sum with its bias.
    if node.op == "Add" and isinstance(last, Dense) and (name := _bias_owner(node)):
        layer = Dense(name, last.kernel, last.bias + constant)
        return replace(rows, steps=(*rows.steps[:-1], layer))
    return rows.then(Scaling(node.name, dtype, **{role: constant}))


def _bias_owner(node: Node) -> str | None:
    return next(
        (name.removesuffix(".bias") for name in node.inputs if name.endswith(".bias")), None
    )


def _curved(node: Node, rows: Rows, operands: list[Any]) -> Rows | None:
    def function(values: Array) -> Array:
        arguments = (values if operand is rows else operand for operand in operands)
        return np.asarray(POINTWISE[node.op](*arguments, **node.attributes), float)

    is_uniform = not any(isinstance(x, np.ndarray) and x.ndim for x in operands)
    steps = curve_steps(node.name, node.op, function) if is_uniform else ()
    is_activation = bool(steps) and getattr(steps[0], "activation", None) != node.op
    if node.op in ("Clip", "Max", "Min") and not is_activation:
        low, high = (function(np.full(rows.width, limit)) for limit in (-np.inf, np.inf))
        return _clipped(rows, Clip(node.name, node.op, None, low, high))
    return rows.then(*steps) if steps else None


def _clipped(rows: Rows, clip: Clip) -> Rows:
    """A clamp with a limit for each column is exported as a Max and then a Min."""
    if rows.steps and isinstance(last := rows.steps[-1], Clip):
        low, high = (np.clip(limit, clip.low, clip.high) for limit in (last.low, last.high))
        return replace(rows, steps=(*rows.steps[:-1], replace(clip, low=low, high=high)))
    return rows.then(clip)


def _combined(node: Node, first: Rows, *others: Rows) -> Rows | None:
    """All must be made of the same rows, with no layer on the way."""
    shape = np.broadcast_shapes(first.shape, *(rows.shape for rows in others))
    if not first.fits(shape):
        return None
    count = min(shared_steps(first, rows) for rows in others)
    base = Rows(first.steps[:count], shape, first.batch)
    branches = [rows.steps[count:] for rows in (first, *others)]
    if node.op == "Sub" and not any(branches):
        return base.then(Function(node.name, DEVIATION))
    is_sum_for_each_row = first.batch == 1 or others[0].shape == (*shape[:-1], 1)
    if node.op == "Sub" and [*map(_activations, branches)] == [[], ["ReduceLogSumExp"]]:
        return base.then(Function(node.name, "log_softmax")) if is_sum_for_each_row else None
    if not (all(map(is_pointwise, branches)) and all(rows.fits(shape) for rows in others)):
        return None

    def function(values: Array) -> Array:
        return np.asarray(POINTWISE[node.op](*(run(steps, values) for steps in branches)), float)

    return base.then(*curve_steps(node.name, node.op, function))


def _activations(steps: tuple[Step, ...]) -> list[str | None]:
    return [getattr(step, "activation", None) for step in steps]


def _with_noise(node: Node, noise: Noise, other: Any = None, *_: Any) -> Rows | Noise | None:
    if not isinstance(other, np.ndarray | Rows):
        return None
    if np.prod(np.broadcast_shapes(noise.shape, other.shape)) != np.prod(noise.shape):
        return None  # Several numbers would share one draw.
    if node.op == "Mul" and isinstance(noise.scale, np.ndarray):
        if isinstance(other, np.ndarray):
            return replace(noise, scale=noise.scale * other)
        return replace(noise, scale=other) if (noise.scale == 1).all() else None
    if node.op != "Add":
        return None
    if isinstance(other, np.ndarray):
        return None if other.any() else noise
    scale = noise.scale if isinstance(noise.scale, Rows) else other.per_column(noise.scale)
    if scale is None or not other.fits(noise.shape):
        return None
    return other.then(Draw(node.name, "RandomNormal", None, scale))

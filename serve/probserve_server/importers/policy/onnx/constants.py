"""ONNX operations on arrays: for the constants in a graph, and to tell what an activation is."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probserve_server.importers.sources.onnx_files import Node
from probserve_server.models.calls import Array

Operation = Callable[..., Any]
"""Takes a node's inputs, and then its attributes as keywords."""

_MOST_NUMBERS = 1 << 24  # In a constant that the graph works out, and so does not store.
SELU = 1.6732632423543772, 1.0507009873554805

_erf = np.vectorize(math.erf, otypes=[float])


def _gelu(x: Array, approximate: bytes = b"none") -> Any:
    if approximate == b"tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _elu(x: Array, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _divide(x: Array, y: Array) -> Any:
    return np.trunc(x / y).astype(x.dtype) if x.dtype.kind == "i" else x / y


POINTWISE: dict[str, Operation] = {
    "Abs": np.abs,
    "Add": np.add,
    "Clip": lambda x, min=None, max=None: np.clip(
        x, -np.inf if min is None else min, np.inf if max is None else max
    ),
    "Div": _divide,
    "Elu": _elu,
    "Erf": _erf,
    "Exp": np.exp,
    "Gelu": _gelu,
    "Greater": np.greater,
    "LeakyRelu": lambda x, alpha=0.01: np.where(x > 0, x, alpha * x),
    "Less": np.less,
    "Log": np.log,
    "Max": lambda x, y: np.maximum(x, y),
    "Min": lambda x, y: np.minimum(x, y),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": lambda x, y: (x**y).astype(x.dtype),
    "PRelu": lambda x, slope: np.where(x > 0, x, slope * x),
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Selu": lambda x, alpha=SELU[0], gamma=SELU[1]: gamma * _elu(x, alpha),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Where": np.where,
}


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    sizes = (x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(shape))
    return x.reshape(tuple(sizes))


RESHAPES: dict[str, Operation] = {
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
}
"""These keep the numbers in their order, if they keep their count."""


def _constant(**value: Any) -> Array:
    ((kind, numbers),) = value.items()
    return np.asarray(numbers, np.float32 if kind.startswith("value_float") else None)


def _filled(shape: Array, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.ravel()[0], tuple(shape))


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    parts = [slice(None)] * x.ndim
    for index, axis in enumerate(range(len(starts)) if axes is None else axes):
        parts[axis] = slice(starts[index], ends[index], None if steps is None else steps[index])
    return x[tuple(parts)]


_BROADCASTING: dict[str, Operation] = {**POINTWISE, "Equal": np.equal}
_OPERATIONS: dict[str, Operation] = {
    **_BROADCASTING,
    **RESHAPES,
    "Cast": lambda x, to, **_: x.astype(to),
    "CastLike": lambda x, like, **_: x.astype(like.dtype),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Slice": _slice,
    "Transpose": lambda x, perm=None: x.transpose(perm),
}


def evaluate(node: Node, inputs: list[Any]) -> Array | None:
    """None if the operation is not known, or its result would be huge."""
    if node.op not in _OPERATIONS:
        return None
    shapes = [x.shape for x in inputs if x is not None]
    if node.op in _BROADCASTING and math.prod(np.broadcast_shapes(*shapes)) > _MOST_NUMBERS:
        return None
    with np.errstate(all="ignore"):
        result = np.asarray(_OPERATIONS[node.op](*inputs, **node.attributes))
    return result if result.size <= max(_MOST_NUMBERS, 0, *map(math.prod, shapes)) else None

"""Following an ONNX graph from its input, to learn which steps make each of its values.

A batch of any size is followed as one observation, so every shape in the graph is a constant.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.folding import Function
from probserve_server.importers.policy.networks import Dense, Scaling
from probserve_server.importers.policy.onnx import arithmetic as onnx_arithmetic
from probserve_server.importers.policy.onnx.constants import POINTWISE, RESHAPES, evaluate
from probserve_server.importers.policy.onnx.values import Noise, Rows, Unknown, Value
from probserve_server.importers.sources.onnx_files import Graph, Node
from probserve_server.models.calls import Array

Rule = Callable[..., Value | None]
"""Takes a node, its rows and its other inputs, which are constants. None means unsupported."""

_MOST_INPUTS = 1 << 24
_SOFTMAXES = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}


def trace(graph: Graph) -> dict[str, Value]:
    values: dict[str, Value] = {**graph.weights, **_observation(graph)}
    for node in graph.nodes:
        inputs = [values[name] if name else None for name in node.inputs]
        result = _result(_with_default_axis(node, graph.opset), inputs)
        values |= dict.fromkeys(node.outputs, Unknown(str(node)))
        if result is None or isinstance(result, Unknown):
            result = Unknown(result.cause if result else str(node), _pointwise_shape(node, inputs))
        values[node.outputs[0]] = result
    return values


def _pointwise_shape(node: Node, inputs: list[Value | None]) -> tuple[int, ...] | None:
    """To broadcast a mean and a deviation, the older exporter takes the shape of their sum."""
    shapes = [value.shape for value in inputs if value is not None]
    known = [shape for shape in shapes if shape is not None]
    return np.broadcast_shapes(*known) if node.op in POINTWISE and known == shapes else None


def _observation(graph: Graph) -> dict[str, Rows]:
    if len(graph.inputs) != 1:
        raise FileError(
            f"it has the inputs {', '.join(graph.inputs) or 'none'}, and only one is supported; "
            "for a Dict observation or a recurrent state, import Stable-Baselines3's zip"
        )
    ((name, sizes),) = graph.inputs.items()
    shape = tuple(size or 1 for size in sizes)
    if not sizes or sizes[-1] is None or None in sizes[1:]:
        raise FileError(f"the size of one observation in its input {name!r} is not recorded")
    if min(shape) < 0 or math.prod(shape) > _MOST_INPUTS:
        raise FileError(f"it is damaged: its input has the shape {list(shape)}")
    return {name: Rows((), shape, shape[0] if shape[1:] else 1)}


def _with_default_axis(node: Node, opset: int) -> Node:
    if node.op not in _SOFTMAXES:
        return node
    return replace(node, attributes={"axis": 1 if opset < 13 else -1} | node.attributes)


def _result(node: Node, inputs: list[Any]) -> Value | None:
    if node.op == "Shape" and inputs[0].shape is not None:
        return evaluate(node, [_blank(inputs[0])])
    if unknown := [value for value in inputs if isinstance(value, Unknown)]:
        return unknown[0]
    if node.op in ("RandomNormal", "RandomNormalLike"):
        return _noise(node, *inputs)
    if node.op == "CastLike" and isinstance(inputs[1], Rows):
        return _result(replace(node, op="Cast", attributes={"to": np.dtype("f4")}), inputs[:1])
    varying = [index for index, value in enumerate(inputs) if isinstance(value, Rows | Noise)]
    if not varying:
        return evaluate(node, inputs)
    if node.op in POINTWISE:
        return onnx_arithmetic.apply(node, inputs)
    if varying == [0] and isinstance(inputs[0], Rows) and node.op in _RULES:
        return _RULES[node.op](node, *inputs)
    return None


def _blank(value: Array | Rows | Noise) -> Array:
    return np.broadcast_to(np.float32(0), value.shape)


def _noise(node: Node, like: Array | Rows | None = None) -> Noise | None:
    shape = node.attributes["shape"] if like is None else like.shape
    scale = np.asarray(node.attributes.get("scale", 1.0))
    return None if node.attributes.get("mean") else Noise(tuple(shape), scale)


def _reshaped(node: Node, rows: Rows, *constants: Array) -> Rows | None:
    result = evaluate(node, [_blank(rows), *constants])
    if result is None or not rows.fits(result.shape):
        return None
    return replace(rows, shape=result.shape)


def _transposed(node: Node, rows: Rows) -> Rows | None:
    """Only axes of size 1 can move without changing the order."""
    return _reshaped(node, rows) if sum(size > 1 for size in rows.shape) <= 1 else None


def _cast(node: Node, rows: Rows) -> Rows | None:
    last = rows.steps[-1] if rows.steps else None
    is_choice = isinstance(last, Function) and last.activation in ("ArgMax", "Multinomial")
    return rows if is_choice or node.attributes["to"].name in ("float32", "float64") else None


def _dense(node: Node, rows: Rows, weight: Array, bias: Array | None = None) -> Rows | None:
    if node.attributes.get("transA") or weight.ndim != 2 or not rows.is_row_axis(-1):
        return None
    kernel = weight.astype(np.float64) * node.attributes.get("alpha", 1.0)
    kernel = kernel.T if node.attributes.get("transB") else kernel
    if len(kernel) != rows.width or not kernel.size:
        raise FileError(f"it is damaged: the weight of {node} does not fit its input")
    result = replace(rows, shape=(*rows.shape[:-1], kernel.shape[1]))
    if (shift := result.per_column(np.zeros(()) if bias is None else bias)) is None:
        return None
    shift = np.broadcast_to(shift * node.attributes.get("beta", 1.0), result.width)
    return result.then(Dense(_layer_name(node), kernel, shift))


def _layer_name(node: Node) -> str:
    """As in the state dict, where the exporter has kept the weight's name."""
    weight = node.inputs[1]
    return weight.removesuffix(".weight") if weight.endswith(".weight") else node.name


def _batch_norm(node: Node, rows: Rows, *constants: Array) -> Value | None:
    if node.attributes.get("training_mode") or len(node.outputs) > 1:
        return _in_training(node)
    if len(rows.shape) < 2 or not rows.is_row_axis(1):
        return None
    gain, shift, mean, variance = (x.astype(np.float64).reshape(rows.width) for x in constants)
    deviation = np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return rows.then(Scaling(node.name, "float32", mean, deviation, gain, shift))


def _dropout(node: Node, rows: Rows, _ratio: Any = None, training: Any = False) -> Value:
    return _in_training(node) if training else rows


def _in_training(node: Node) -> Unknown:
    return Unknown(f"{node} in training mode, for want of `model.eval()` before the export")


def _softmax(node: Node, rows: Rows) -> Rows | None:
    step = Function(node.name, _SOFTMAXES[node.op])
    return rows.then(step) if rows.is_row_axis(node.attributes["axis"]) else None


def _reduced(node: Node, rows: Rows, axes: Any = None) -> Rows | None:
    """One number for each row."""
    if node.op == "Multinomial":
        axes = [-1] if node.attributes.get("sample_size", 1) == 1 else []
    elif node.op == "ArgMax":
        axes = [node.attributes.get("axis", 0)]
    axes = np.ravel(node.attributes.get("axes", []) if axes is None else axes)
    if len(axes) != 1 or not rows.is_row_axis(int(axes[0])):
        return None
    shape = _blank(rows).sum(axes[0], keepdims=bool(node.attributes.get("keepdims", 1))).shape
    return replace(rows, shape=shape).then(Function(node.name, node.op))


_RULES: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, _reshaped),
    **dict.fromkeys(_SOFTMAXES, _softmax),
    **dict.fromkeys(("ArgMax", "Multinomial", "ReduceLogSumExp", "ReduceSum"), _reduced),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Dropout": _dropout,
    "Gemm": _dense,
    "MatMul": _dense,
    "Transpose": _transposed,
}

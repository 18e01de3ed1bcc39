"""What each supported Keras layer does at inference, and folding those steps into dense layers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.keras_graph import WEIGHT_NORM, Layer
from probserve_server.importers.policy.networks import LINEAR, Dense, weight_normalised
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import ACTIVATIONS

_IDLE = (
    "InputLayer", "Flatten", "Identity", "Dropout", "AlphaDropout", "GaussianDropout",
    "GaussianNoise", "ActivityRegularization",
)  # fmt: skip
_KERAS_EPSILON = 1e-7


@dataclass(frozen=True)
class Affine:
    """(x - centre) * gain + shift, for each column."""

    name: str
    centre: Array | float
    gain: Array | float
    shift: Array | float = 0.0


@dataclass(frozen=True)
class Function:
    name: str
    activation: str
    slope: float | None = None


Step = Dense | Affine | Function


def weight_names(layer: Layer) -> tuple[list[str], list[str]]:
    """Its trainable weights and its others, in the order that they are stored in."""
    settings = layer.settings
    if layer.kind == "Dense":
        return ["kernel", "bias"][: 1 + settings.get("use_bias", True)], []
    if layer.kind == WEIGHT_NORM:
        return ["g", *weight_names(wrapped(layer))[0]], []
    if layer.kind == "BatchNormalization":
        learned = ["gamma"] * settings["scale"] + ["beta"] * settings["center"]
        return learned, ["mean", "variance"]
    if layer.kind == "Normalization" and settings.get("mean") is None:
        return [], ["mean", "variance", "count"]
    return [], []


def wrapped(layer: Layer) -> Layer:
    """The dense layer inside a weight normalisation."""
    inner = layer.settings.get("layer", {})
    if inner.get("class_name") != "Dense":
        raise layer.unsupported(", around no Dense layer")
    place = replace(layer.place, group=f"{layer.place.group}/layer")
    return replace(layer, kind="Dense", place=place, settings=inner["config"])


def steps(layer: Layer, weights: dict[str, Array]) -> Iterator[Step]:
    if layer.kind == WEIGHT_NORM:
        kernel = weight_normalised(layer.name, weights["kernel"], weights["g"])
        yield from steps(wrapped(layer), weights | {"kernel": kernel})
    elif layer.kind == "Dense":
        kernel = weights["kernel"]
        yield Dense(layer.name, kernel, weights.get("bias", np.zeros(kernel.shape[-1])))
        yield _function(layer, "Activation", layer.settings)
    elif layer.kind in ("BatchNormalization", "Normalization", "Rescaling"):
        yield _affine(layer, weights)
    elif layer.settings.get("data_format") == "channels_first":
        raise layer.unsupported(", with channels first")
    elif layer.kind not in _IDLE:
        yield _function(layer, layer.kind, layer.settings)


def _function(layer: Layer, kind: str, settings: dict[str, Any]) -> Function:
    slope = settings.get("negative_slope", settings.get("alpha"))
    if kind == "Activation":
        return _named_function(layer, settings["activation"])
    if kind == "LeakyReLU":
        return Function(layer.name, "leaky_relu", slope)
    if kind == "ReLU" and not settings["threshold"]:
        if settings["max_value"] is None:
            return Function(layer.name, "leaky_relu" if slope else "relu", slope or None)
        if settings["max_value"] == 6 and not slope:
            return Function(layer.name, "relu6")
    if (kind, slope) == ("ELU", 1) or (kind == "Softmax" and settings["axis"] in (1, -1)):
        return Function(layer.name, kind.lower())
    raise layer.unsupported(", with these settings" * (kind in ("ReLU", "ELU", "Softmax")))


def _named_function(layer: Layer, activation: Any) -> Function:
    if isinstance(activation, str):
        return Function(layer.name, "silu" if activation == "swish" else activation)
    is_keras = (activation.get("module") or "keras").startswith(("keras", "tf_keras"))
    if is_keras and isinstance(activation["config"], dict):
        return _function(layer, activation["class_name"], activation["config"])
    raise layer.unsupported(f", with the activation {activation['config']!r:.80}")


def _affine(layer: Layer, weights: dict[str, Array]) -> Affine:
    settings = layer.settings

    def vector(name: str) -> Array:
        value: Any = weights.get(name, settings.get(name))
        numbers = value["config"]["value"] if isinstance(value, dict) else value
        return np.ravel(numbers).astype(float)

    if settings.get("invert") or settings.get("axis") not in (None, -1, 1, [], [-1], [1]):
        raise layer.unsupported(", inverted or along another axis")
    if layer.kind == "Rescaling":
        return Affine(layer.name, 0.0, vector("scale"), vector("offset"))
    if layer.kind == "Normalization":
        deviation = np.maximum(np.sqrt(vector("variance")), _KERAS_EPSILON)
        return Affine(layer.name, vector("mean"), 1 / deviation)
    gain = weights.get("gamma", 1.0) / np.sqrt(vector("variance") + settings["epsilon"])
    return Affine(layer.name, vector("mean"), gain, weights.get("beta", 0.0))


def fold(route: list[Step], width: int) -> list[Dense]:
    """Dense layers, each with its activation, that do what the steps do to `width` inputs.

    The last is linear, unless the route ends in an activation, with or without a scaling after it.
    """
    layers: list[Dense] = []
    waiting: list[Affine] = []  # For the next dense layer, since an activation is in the way.
    for step in route:
        is_open = bool(layers) and layers[-1].function == LINEAR
        if isinstance(step, Affine) and is_open:
            layers[-1] = _after(layers[-1], step)
        elif isinstance(step, Affine):
            waiting.append(step)
        elif isinstance(step, Dense):
            layers.append(_before(step, waiting))
        elif step.activation != "linear":
            if not is_open:
                layers.append(_before(_identity(step.name, layers, width), waiting))
            layers[-1] = _activated(layers[-1], step)
    if not layers:
        raise FileError("the model has an output that passes through no dense layer")
    return layers


def _identity(name: str, layers: list[Dense], width: int) -> Dense:
    width = layers[-1].outputs if layers else width
    return Dense(name, np.eye(width), np.zeros(width))


def _before(layer: Dense, waiting: list[Affine]) -> Dense:
    """Takes the steps off `waiting`."""
    while waiting:
        step = waiting.pop()
        offset = np.broadcast_to(step.shift - step.centre * step.gain, layer.inputs)
        kernel = layer.kernel * np.reshape(step.gain, (-1, 1))
        layer = replace(layer, kernel=kernel, bias=layer.bias + offset @ layer.kernel)
    return layer


def _after(layer: Dense, step: Affine) -> Dense:
    bias = (layer.bias - step.centre) * step.gain + step.shift
    return replace(layer, kernel=layer.kernel * step.gain, bias=bias)


def _activated(layer: Dense, step: Function) -> Dense:
    for activation in ACTIVATIONS:
        if activation == step.activation:
            return replace(layer, function=(activation, step.slope))
    raise FileError(f"the activation {step.activation} of {step.name!r} is not supported")

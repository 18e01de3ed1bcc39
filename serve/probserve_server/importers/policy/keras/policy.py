"""Policies from Keras models of dense layers, whose files describe the network."""

import json
import logging
import math
import re
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import cast

import numpy as np

from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy import optimiser_averages
from probserve_server.importers.policy.folding import Function, Step, can_fold, fold
from probserve_server.importers.policy.keras import layers as keras_layers
from probserve_server.importers.policy.keras.files import KerasFile
from probserve_server.importers.policy.keras.graph import WEIGHT_NORM, Graph, Layer, read_graph
from probserve_server.importers.policy.networks import (
    LINEAR,
    Dense,
    PolicyWeights,
    Scaling,
    policy_draft,
)
from probserve_server.importers.policy.normalization import Statistics
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions, maybe_log_std
from probserve_server.models.calls import Array
from probserve_server.models.policy.encoders.specs import NormalizationSpec

_log = logging.getLogger(__name__)

Weights = dict[Layer, dict[str, Array]]

_SOFTMAXES = ("softmax", "log_softmax")
_LOOKS_LIKE_LOG_STD = re.compile(r"(?i)std|sigma|log_?(var|scale)")


@dataclass(frozen=True, eq=False)
class Output:
    names: list[str]
    """Of the layers that lead to it."""
    dense_names: list[str]
    layers: list[Dense]
    """Folded, so they may include identity layers that the model does not have."""
    softmax: bool
    tanh: bool
    """Whether it ends in one. Like a softmax, that is the head's and not among `layers`."""

    def __str__(self) -> str:
        return f"{self.layers[-1].name} ({self.layers[-1].outputs})"


def import_model(file: KerasFile, options: PolicyOptions) -> Draft:
    options.refuse("a Keras model, whose file records it", "activation")
    assert file.config is not None
    graph = read_graph(file.config)
    weights = {layer: _read_weights(file, layer) for layer in graph.layers}
    averaged = _take_averages(file, graph, weights, options.weights)
    outputs, statistics = _outputs(graph, weights)
    if _starts_by_normalising(graph):
        options.refuse("a model that starts with a Normalization layer", "normalize")
    network = replace(_assign_roles(outputs, options), statistics=statistics)
    origin = {
        "weights": "ema" if averaged else options.weights,
        "averaged": tuple(averaged),
        "precision": _precision(graph),
    }
    return policy_draft(network, options, file.provenance.model_copy(update=origin))


def _read_weights(file: KerasFile, layer: Layer) -> dict[str, Array]:
    names = [name for group in keras_layers.weight_names(layer) for name in group]
    arrays = file.weights(layer.place)
    if layer.kind == WEIGHT_NORM:
        gains = [array for array in arrays if array.dtype != bool]
        arrays = gains + file.weights(keras_layers.wrapped(layer).place)
    if len(arrays) != len(names):
        raise layer.unsupported(f", with {len(arrays)} stored arrays" * bool(names))
    weights = dict(zip(names, arrays, strict=True))
    if "kernel" in weights and weights["kernel"].dtype.kind != "f":
        raise layer.unsupported(", quantised or in bfloat16")
    if layer.kind == "Dense" and weights["kernel"].shape[1:] != (layer.settings["units"],):
        raise FileError(f"it is damaged: the kernel of {layer.name!r} does not fit its units")
    return {name: array.astype(np.float64) for name, array in weights.items()}


def _take_averages(
    file: KerasFile, graph: Graph, weights: Weights, wanted: str | None
) -> list[str]:
    """Puts the optimiser's moving averages into `weights`, and returns their variables' names.

    They have no names in the file, but are the optimiser's first arrays, in the variables' order.
    """
    has_averages = '"use_ema": true' in json.dumps(file.optimizer) and file.provenance.step
    if wanted == "ema" and not has_averages:
        raise FileError("--weights ema: the model has no moving averages")
    if wanted == "raw" or not has_averages:
        return []
    trained = [layer for layer in graph.layers if layer.trainable]
    variables = [(x, name) for x in trained for name in keras_layers.weight_names(x)[0]]
    saved = [weights[layer][name] for layer, name in variables]
    averages = [array for array in file.optimizer_state() if array.ndim][: len(saved)]
    # With an optimiser for each part of the model, the order is not the variables'.
    if not file.optimizer.get("use_ema") or [*map(np.shape, averages)] != [*map(np.shape, saved)]:
        raise NeedsFlag("the optimiser's averages do not fit the variables; add --weights raw")
    optimiser_averages.require_choice(zip(saved, averages, strict=True), wanted)
    for (layer, name), average in zip(variables, averages, strict=True):
        weights[layer][name] = average.astype(np.float64)
    return [f"{layer.name}/{name}" for layer, name in variables]


def _precision(graph: Graph) -> str | None:
    found = {layer.precision for layer in graph.layers if layer.kind != "InputLayer"}
    return ", ".join(sorted(found - {"float32"})) or None


def _outputs(graph: Graph, weights: Weights) -> tuple[list[Output], Statistics | None]:
    routes = [
        [step for layer in route for step in keras_layers.steps(layer, weights[layer])]
        for route in graph.routes
    ]
    width = _input_width(graph, routes[0])
    statistics = _leading_statistics(graph, routes, width)
    outputs = [
        _output([layer.name for layer in route], steps[bool(statistics) :], width)
        for route, steps in zip(graph.routes, routes, strict=True)
    ]
    return outputs, statistics


def _input_width(graph: Graph, steps: list[Step]) -> int:
    first = next((step for step in steps if isinstance(step, Dense)), None)
    if first is None:
        raise FileError("the model has an output that passes through no dense layer")
    settings = graph.routes[0][0].settings
    shape = settings.get("batch_shape") or settings.get("batch_input_shape")
    if shape and None not in shape[1:]:
        _check_flattened(shape[1:], [*takewhile(lambda step: step is not first, steps), first])
    return first.inputs


def _check_flattened(shape: list[int], steps: list[Step]) -> None:
    """A layer that works along one axis of several has no counterpart for a flat row."""
    width = math.prod(shape)
    for step in steps:
        if (isinstance(step, Dense) and step.inputs != width) or (
            isinstance(step, Scaling) and step.columns not in (1, width)
        ):
            raise FileError(f"an input of shape {shape} needs a Flatten before {step.name!r}")


def _leading_statistics(graph: Graph, routes: list[list[Step]], width: int) -> Statistics | None:
    """A first layer that normalises, unless its rounding matters: statistics are float64."""
    first = routes[0][0]
    if not (isinstance(first, Scaling) and _starts_by_normalising(graph)):
        return None
    leading = (takewhile(lambda step: isinstance(step, Scaling), route) for route in routes)
    if not all(can_fold(cast(list[Scaling], list(steps))) for steps in leading):
        return None
    mean, deviation = first.tensor(width)[:2].astype(np.float64)
    return Statistics(NormalizationSpec(epsilon=0), mean, deviation**2)


def _starts_by_normalising(graph: Graph) -> bool:
    routes = ([x for x in route if x.kind not in keras_layers.IDLE] for route in graph.routes)
    first = {layer for route in routes for layer in route[:1]}
    return [layer.kind for layer in first] == ["Normalization"]


def _output(names: list[str], steps: list[Step], width: int) -> Output:
    steps = [s for s in steps if not (isinstance(s, Function) and s.activation == "linear")]
    ending = steps[-1].activation if isinstance(steps[-1], Function) else None
    softmax, tanh = ending in _SOFTMAXES, ending == "tanh"
    dense = [step.name for step in steps if isinstance(step, Dense)]
    return Output(names, dense, fold(steps[: len(steps) - (softmax or tanh)], width), softmax, tanh)


def _assign_roles(outputs: list[Output], options: PolicyOptions) -> PolicyWeights:
    log_std = _named(outputs, [options.log_std] if options.log_std else None, "--log-std")
    critic = _named(outputs, options.value_layers, "--value-layers")
    actor = _named(outputs, options.layers, "--layers")
    free = [output for output in outputs if output not in (log_std, critic, actor)]
    for output in () if log_std or options.denies_log_std else outputs:
        if _LOOKS_LIKE_LOG_STD.search(name := output.layers[-1].name):
            raise maybe_log_std(name)
    if actor is None:
        actor, critic = _guess_roles(free, critic, log_std)
    if unused := [str(output) for output in free if output not in (actor, critic)]:
        _log.warning("these outputs are NOT used: %s", ", ".join(unused))
    _check_outputs(actor, critic, log_std)
    _check_ending(actor, options)
    head = log_std.layers[-1] if log_std else None
    return PolicyWeights(actor.layers, critic.layers if critic else [], head)


def _guess_roles(
    free: list[Output], critic: Output | None, log_std: Output | None
) -> tuple[Output, Output | None]:
    """One output is the policy's. Of two, the only one that is a single number is the critic's."""
    widths = [output.layers[-1].outputs for output in free]
    if len(free) == 1:
        return free[0], critic
    if len(free) == 2 and widths.count(1) == 1 and critic is None:
        return free[1 - widths.index(1)], free[widths.index(1)]
    raise NeedsFlag(
        f"which output is the policy's is not clear, among {', '.join(map(str, free)) or 'none'}; "
        f"name it with --layers, any critic with --value-layers"
        + ("" if log_std else ", and any log standard deviation with --log-std")
    )


def _named(outputs: list[Output], names: list[str] | None, flag: str) -> Output | None:
    """The output whose last layer, or last dense layer, is the last of these."""
    if names is None:
        return None
    for output in outputs:
        dense = [layer.name for layer in output.layers]
        if names in (dense, dense[-1:], output.dense_names, output.names[-1:]):
            return output
    listing = "; ".join(",".join(layer.name for layer in output.layers) for output in outputs)
    raise FileError(f"{flag}: {','.join(names)} leads to no output; the outputs are {listing}")


def _check_outputs(actor: Output, critic: Output | None, log_std: Output | None) -> None:
    for output in filter(None, (actor, critic, log_std)):
        last = output.layers[-1]
        if last.function[0] == "tanh" and output is actor:
            raise FileError(
                f"{last.name} has further steps after its tanh; a tanh-squashed policy must end "
                "there, and have its bounds from --action-low and --action-high"
            )
        if output.tanh and (log_std or output is not actor):
            raise FileError(f"{last.name} ends in tanh, which only a deterministic action may")
        if last.function != LINEAR or (output.softmax and (log_std or output is not actor)):
            raise FileError(
                f"{last.name} ends in {'softmax' if output.softmax else last.function[0]}, which "
                "is not supported; an output is linear, or a categorical policy's softmax"
            )
    if log_std and not _same_layers(actor.layers[:-1], log_std.layers[:-1]):
        raise FileError(f"--log-std: {log_std} must take the same hidden layer as {actor}")


def _check_ending(actor: Output, options: PolicyOptions) -> None:
    if actor.softmax:
        others = ("epsilon", "q_values", "deterministic", "squash")
        options.refuse(f"{actor}, which ends in softmax", *others)
    if actor.tanh and not options.squash:
        raise NeedsFlag(
            f"{actor.layers[-1].name} ends in tanh; a tanh-squashed policy needs --squash, "
            "--action-low and --action-high"
        )


def _same_layers(left: list[Dense], right: list[Dense]) -> bool:
    return len(left) == len(right) and all(
        a.function == b.function
        and [step.name for step in a.scalings] == [step.name for step in b.scalings]
        and np.array_equal(a.kernel, b.kernel)
        and np.array_equal(a.bias, b.bias)
        for a, b in zip(left, right, strict=True)
    )

"""Policies from ONNX graphs of dense layers: which output is what, and the bundle of them."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy import conventions
from probserve_server.importers.policy.networks import Dense, PolicyWeights, policy_draft
from probserve_server.importers.policy.onnx.heads import LogStd, head_options, read_log_std
from probserve_server.importers.policy.onnx.outputs import (
    Output,
    are_same,
    density_log_std,
    unsupported,
)
from probserve_server.importers.policy.onnx.tracing import trace
from probserve_server.importers.policy.onnx.values import Draw, Rows, Unknown, Value
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.policy.variables import infer_precision
from probserve_server.importers.sources.formats import Format
from probserve_server.importers.sources.onnx_files import Graph

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Traced:
    graph: Graph
    values: dict[str, Value]
    outputs: list[Output]
    """Those that are made by dense layers."""

    @classmethod
    def of(cls, graph: Graph) -> "Traced":
        with np.errstate(all="ignore"):
            values = trace(graph)
        rows = {name: values[name] for name in graph.outputs}
        outputs = [
            Output.of(name, x) for name, x in rows.items() if isinstance(x, Rows) and x.layers
        ]
        return cls(graph, values, outputs)

    @property
    def labels(self) -> list[str]:
        return [self.graph.path.name, *self.graph.outputs]

    def describe(self) -> list[str]:
        """Each output, with its layers or with what keeps it from being read."""
        made = {output.name: output.describe() for output in self.outputs}
        for name in self.graph.outputs:
            if isinstance(value := self.values[name], Unknown):
                made[name] = f"{name}: passes through {value.cause}"
        return [made.get(name, f"{name}: has no layers") for name in self.graph.outputs]


def import_graph(traced: Traced, options: PolicyOptions) -> Draft:
    options.refuse("an ONNX file, which records its network", "weights")
    with np.errstate(all="ignore"):
        actor = _find_actor(traced, options)
        log_std = _find_log_std(traced, actor, options)
        critic = _find_critic(traced, actor, options)
        layers = actor.layers(), critic.layers() if critic else []
        network = PolicyWeights(*layers, log_std.value if log_std else None, actor.statistics())
        _check_activation([*layers[0][:-1], *layers[1][:-1]], options)
        if actor.preparation:
            options.refuse("a graph that starts by scaling its observations", "normalize")
        options = head_options(actor, log_std, traced.labels, options)
    _note_unused(traced, [actor, *filter(None, [critic])], options)
    return policy_draft(network, options, _provenance(traced.graph))


def _find_actor(traced: Traced, options: PolicyOptions) -> Output:
    if options.layers:
        return _named(traced, options.layers, "--layers")
    taken = options.value_layers and _named(traced, options.value_layers, "--value-layers")
    free = [x for x in traced.outputs if x is not taken and not _is_spread(x, options)]
    free = [output for output in free if not output.is_density]
    free = [output for output in free if not _is_value(output, _named_as_value(output))]
    free = [output for output in free if not _is_value(output)] or free
    # Exporters keep the order of a model's results, and its action comes first.
    for name in traced.graph.outputs[: 1 if free else None]:
        if isinstance(value := traced.values[name], Unknown):
            raise unsupported(name, value.cause)
    if not traced.outputs:
        raise FileError("none of its outputs is made by dense layers")
    if not free or len({id(output.dense[-1]) for output in free}) > 1:
        raise NeedsFlag(
            "which output is the policy's is not clear; name it with --layers, any critic with "
            f"--value-layers, and any log standard deviation with --log-std:{_listed(traced)}"
        )
    return next((output for output in free if output.ending), free[0])


def likely_actor(traced: Traced) -> Output:
    """Where the graph leaves it open, the first output."""
    try:
        return _find_actor(traced, PolicyOptions())
    except NeedsFlag:
        return traced.outputs[0]


def is_gaussian_readable(traced: Traced, actor: Output, log_std: str | None) -> bool:
    """Whether this `--log-std`, or none, would do."""
    try:
        _find_log_std(traced, actor, PolicyOptions(log_std=log_std))
    except FileError:
        return False
    return True


def spreads(traced: Traced, actor: Output) -> list[str]:
    """The outputs that may be a Gaussian's width: by their names, or for being constant."""
    named = [x.name for x in traced.outputs if x is not actor and _is_spread(x, PolicyOptions())]
    values = {name: traced.values[name] for name in traced.graph.outputs}
    shapes = {name: x.shape for name, x in values.items() if isinstance(x, np.ndarray)}
    return named + [name for name, shape in shapes.items() if shape[-1:] == (actor.width,)]


def _is_spread(output: Output, options: PolicyOptions) -> bool:
    names = (output.name, output.names[-1])
    return options.log_std in names or any(map(conventions.SPREAD.search, names))


def _is_value(output: Output, is_named_so: bool = True) -> bool:
    return is_named_so and output.width == 1 and not output.ending


def _named_as_value(output: Output) -> bool:
    return any(map(conventions.CRITIC.search, (output.name, output.names[-1])))


def _named(traced: Traced, names: list[str], flag: str) -> Output:
    """By its own name, its last layer's or all its layers', less any wrapper's prefix."""

    def matches(own: list[str]) -> bool:
        pairs = zip(own, names, strict=False)
        return len(own) == len(names) and all(f".{a}".endswith(f".{b}") for a, b in pairs)

    if isinstance(value := traced.values.get(names[0]), Unknown):
        raise unsupported(names[0], value.cause)
    found = [x for x in traced.outputs if names == [x.name]] or [
        x
        for x in traced.outputs
        if not x.is_density and (matches(x.names) or matches(x.names[-1:]))
    ]
    if len({id(output.dense[-1]) for output in found}) != 1:
        raise FileError(f"{flag}: {','.join(names)} is not one of the outputs:{_listed(traced)}")
    return found[0]


def _listed(traced: Traced) -> str:
    return "".join(f"\n  {line}" for line in traced.describe())


def _find_critic(traced: Traced, actor: Output, options: PolicyOptions) -> Output | None:
    if options.value_layers:
        critic = _named(traced, options.value_layers, "--value-layers")
    else:
        others = [x for x in traced.outputs if x.dense[-1] is not actor.dense[-1]]
        values = [x for x in others if _is_value(x) and not _is_spread(x, options)]
        values = [x for x in values if actor.width > 1 or actor.ending or _named_as_value(x)]
        if len(values) != 1:
            return None
        (critic,) = values
    if critic.ending:
        raise critic.unsupported(critic.ending[0])
    if (actor.statistics() or critic.statistics()) and not are_same(
        actor.preparation, critic.preparation
    ):
        raise FileError(f"{critic} must normalise its observations as {actor} does")
    return critic


def _find_log_std(traced: Traced, actor: Output, options: PolicyOptions) -> LogStd | None:
    if options.deterministic or options.noise_std:
        return None
    for name, weight in traced.graph.weights.items():
        if conventions.is_gsde(name, weight.shape):
            raise NeedsFlag(
                f"{name} belongs to state-dependent exploration (gSDE), which is read only from "
                "Stable-Baselines3's zip; --deterministic gives the greedy action alone"
            )
    if shown := _log_std_of_action(traced, actor):
        return replace(shown, is_of_action=True)
    if options.log_std:
        return _named_log_std(traced, actor, options.log_std)
    for name in () if options.denies_log_std else spreads(traced, actor):
        raise conventions.unnamed_log_std(name, options)
    return _idle_log_std(traced, actor)


def _idle_log_std(traced: Traced, actor: Output) -> LogStd | None:
    """The older exporter keeps a Gaussian's deviation for its shape, though no output reads it."""
    for node in (node for node in traced.graph.nodes if node.op == "Exp"):
        std = traced.values[node.outputs[0]]
        name = std.layers[-1].name if isinstance(std, Rows) and std.layers else node.inputs[0]
        if conventions.LOG_STD.search(name) and not isinstance(std, Unknown):
            _log.warning(
                "the actions are taken for a Gaussian's, with the log standard deviation %s, "
                "which the graph has but does not use; --deterministic leaves it out",
                name,
            )
            return read_log_std(name, std, actor, is_log=False)
    return None


def _log_std_of_action(traced: Traced, actor: Output) -> LogStd | None:
    if actor.ending and isinstance(draw := actor.ending[0], Draw):
        return read_log_std(draw.name, draw.deviation, actor, is_log=False)
    for output in traced.outputs:
        if are_same(output.body, actor.body) and (found := density_log_std(output)) is not None:
            return LogStd(output.name, found)
    return None


def _named_log_std(traced: Traced, actor: Output, given: str) -> LogStd:
    """An output, the last layer of one, or a weight."""
    layers = {output.names[-1]: output.name for output in traced.outputs}
    known = layers | {name: name for name in (*traced.graph.weights, *traced.graph.outputs)}
    ends = {known[name] for name in known if name.endswith(f".{given}")}
    if given not in known and len(ends) != 1:
        raise FileError(
            f"--log-std: the graph has no output, layer or weight {given!r}; an exporter leaves "
            "out what no output uses. --deterministic with --noise-std takes the deviations"
        )
    name = known[given] if given in known else ends.pop()
    value = traced.values[name]
    is_std = any(node.op == "Exp" and name in node.outputs for node in traced.graph.nodes)
    if not (is_std or isinstance(value, Rows) or conventions.LOG_STD.search(name)):
        _log.warning("%s is taken for the LOGARITHM of the standard deviation", name)
    return read_log_std(name, value, actor, is_log=not is_std)


def _check_activation(hidden: list[Dense], options: PolicyOptions) -> None:
    """The flags are not needed, but may repeat what the graph records."""
    for activation, slope in (layer.function for layer in hidden):
        if options.activation not in (None, activation):
            raise FileError(f"--activation: the graph records {activation}; leave the flag out")
        if options.negative_slope not in (None, slope):
            raise FileError(f"--negative-slope: the graph records {slope}; leave the flag out")


def _note_unused(traced: Traced, used: list[Output], options: PolicyOptions) -> None:
    served = [x.name for x in traced.outputs if any(are_same(x.body, y.body) for y in used)]
    if unused := [name for name in traced.graph.outputs if name not in (*served, options.log_std)]:
        _log.warning("these outputs are NOT used: %s", ", ".join(unused))


def _provenance(graph: Graph) -> Provenance:
    types = [
        x.dtype.name for x in graph.weights.values() if x.ndim == 2 and "float" in x.dtype.name
    ]
    return Provenance(
        source=source_name(graph.path),
        format=Format.ONNX.value,
        precision=infer_precision(types, scales_loss=False),
    )

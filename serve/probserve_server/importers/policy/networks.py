"""A policy's network as its reader found it, whatever the format, and the bundle made of it."""

import itertools
import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probserve_server.bundle import manifest
from probserve_server.bundle.manifest import Provenance
from probserve_server.bundle.reading import require_finite
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy.heads import Head, flagged_head
from probserve_server.importers.policy.normalization import Statistics, read_normalization
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.models.calls import Array
from probserve_server.models.policy.heads.specs import LogStd
from probserve_server.models.policy.spec import Activation, FloatType, PolicySpec, stored_type

_log = logging.getLogger(__name__)

Nonlinearity = tuple[Activation, float | None]
"""An activation, and its slope below 0 if it is `leaky_relu` and that is not the usual one."""

LINEAR: Nonlinearity = ("linear", None)
_USUAL_SLOPE = 0.2


@dataclass(frozen=True, eq=False)
class Scaling:
    """(x - centre) / divisor * gain + shift for each column, rounded to `dtype` at each step."""

    name: str
    dtype: FloatType
    centre: Array | float = 0.0
    divisor: Array | float = 1.0
    gain: Array | float = 1.0
    shift: Array | float = 0.0

    @property
    def factor(self) -> Array:
        return np.asarray(np.divide(self.gain, self.divisor, dtype=np.float64))

    @property
    def columns(self) -> int:
        """1 if it treats all columns alike."""
        return np.broadcast(self.centre, self.divisor, self.gain, self.shift).size

    def tensor(self, width: int) -> Array:
        parts = (self.centre, self.divisor, self.gain, self.shift)
        return np.array([np.broadcast_to(part, width) for part in parts], stored_type(self.dtype))


@dataclass(frozen=True)
class Dense:
    name: str
    kernel: Array
    """[inputs, outputs]."""
    bias: Array
    function: Nonlinearity = LINEAR
    scalings: tuple[Scaling, ...] = ()
    """What is first done to its inputs."""

    def __post_init__(self) -> None:
        if self.kernel.ndim != 2 or self.bias.shape != self.kernel.shape[1:]:
            raise FileError(
                f"{self.name} has a kernel {list(self.kernel.shape)} and a bias "
                f"{list(self.bias.shape)}, so it is no dense layer"
            )

    @property
    def inputs(self) -> int:
        return int(self.kernel.shape[0])

    @property
    def outputs(self) -> int:
        return int(self.kernel.shape[1])


@dataclass(frozen=True)
class PolicyWeights:
    """The last layer of the actor, and of the critic, is linear."""

    actor: list[Dense]
    critic: list[Dense] = field(default_factory=list)
    log_std: Dense | Array | None = None
    """A layer, a vector [actions], or a state-dependent one's [last hidden, actions]."""
    statistics: Statistics | None = None
    action_critics: list[list[Dense]] = field(default_factory=list)
    """In place of `critic`: some of one shape, which read the features and then an action."""

    @property
    def log_std_form(self) -> LogStd | None:
        if self.log_std is None:
            return None
        if isinstance(self.log_std, Dense):
            return "layer"
        return "variable" if self.log_std.ndim == 1 else "state-dependent"


@dataclass(frozen=True)
class Part:
    """Some of a manifest's fields, with the tensors that they call for."""

    fields: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Array] = field(default_factory=dict)


def weight_normalised(name: str, direction: Array, gain: Array) -> Array:
    """The kernel whose column for each output has that direction and length."""
    lengths = np.linalg.norm(direction.astype(np.float64), axis=0)
    if not lengths.all():
        raise FileError(f"{name}: output {lengths.argmin()} has a direction of length 0")
    return np.asarray(direction * (gain.reshape(len(lengths)) / lengths))


def policy_draft(network: PolicyWeights, options: PolicyOptions, provenance: Provenance) -> Draft:
    """Applies `normalize` and the flags of the head. The other options are the reader's."""
    check_sizes(network.actor, network.critic)
    last = network.actor[-1]
    _check_log_std(network.log_std, last, options)
    head = flagged_head(last.name, last.outputs, network.log_std_form, options)
    statistics = network.statistics
    if options.normalize:
        statistics = read_normalization(options.normalize, network.actor[0].inputs)
    if provenance.precision:
        _note_precision(provenance.precision)
    if statistics is None:
        return assemble(network, head, provenance)
    part = Part({"normalization": statistics.spec}, statistics.tensors())
    return assemble(network, head, provenance, part)


def assemble(network: PolicyWeights, head: Head, provenance: Provenance, *parts: Part) -> Draft:
    """The bundle of the dense layers, the head, and whatever `parts` add or replace."""
    actor, critic = network.actor, next(iter(network.action_critics), network.critic)
    layers = _stored_layers(network)
    scalings = {role: [s.dtype for s in x.scalings] for role, x in layers.items() if x.scalings}
    fields = _activations(actor[:-1] + critic[:-1]) | {
        "observations": actor[0].inputs,
        "hidden": [layer.outputs for layer in actor[:-1]],
        "actions": actor[-1].outputs,
        "head": head.record,
        "critic_hidden": [layer.outputs for layer in critic[:-1]] if critic else None,
        "action_critics": len(network.action_critics) or None,
        "scalings": scalings or None,
    }
    tensors = dict(head.tensors)
    if isinstance(network.log_std, np.ndarray):
        tensors["log_std"] = float32("log_std", network.log_std)
    for role, layer in layers.items():
        tensors |= _layer_tensors(role, layer)
    for part in parts:
        fields, tensors = fields | part.fields, tensors | part.tensors
    spec = manifest.parse(PolicySpec, fields, "")
    _check_fit(network, spec)
    return Draft("policy", spec, provenance, tensors, format=spec.format)


def _check_log_std(log_std: Dense | Array | None, last: Dense, options: PolicyOptions) -> None:
    if log_std is not None and options.alpha is not None:
        raise FileError("--alpha is for a categorical policy, and cannot go with --log-std")
    if isinstance(log_std, Dense) and (
        log_std.name == last.name or log_std.kernel.shape != last.kernel.shape
    ):
        raise FileError(
            f"--log-std: {log_std.name} must be a layer beside {last.name}, "
            f"of the same shape {list(last.kernel.shape)}"
        )


def _check_fit(network: PolicyWeights, spec: PolicySpec) -> None:
    """Each chain must take what the observation, or the layer before, gives."""
    critics = filter(None, (network.critic, *network.action_critics))
    chains = [(network.actor, spec.actor_sizes), *((x, spec.critic_sizes) for x in critics)]
    if isinstance(network.log_std, Dense):
        chains.append(([network.log_std], spec.actor_sizes[-2:]))
    for layers, sizes in chains:
        if [layer.kernel.shape for layer in layers] != list(itertools.pairwise(sizes)):
            found = ", ".join(f"{x.name} ({x.inputs}-{x.outputs})" for x in layers)
            needed = "-".join(map(str, sizes))
            raise FileError(f"the spaces need the sizes {needed}, but the network has {found}")


def _note_precision(precision: str) -> None:
    rounding = "1e-2" if "bfloat16" in precision else "1e-3" if "16" in precision else "1e-7"
    _log.warning(
        "the model's precision is %s, and it is served in float32, so results differ from its own "
        "by rounding: about %s of each layer's values",
        precision,
        rounding,
    )


def check_sizes(actor: list[Dense], critic: list[Dense]) -> None:
    for before, after in (*itertools.pairwise(actor), *itertools.pairwise(critic)):
        if before.outputs != after.inputs:
            raise FileError(
                f"{before.name} gives {before.outputs} numbers, "
                f"but {after.name} takes {after.inputs}"
            )
    if critic and (critic[0].inputs, critic[-1].outputs) != (actor[0].inputs, 1):
        raise FileError(
            f"{','.join(layer.name for layer in critic)} is no critic; "
            f"expected {actor[0].inputs} inputs, as the policy has, and 1 output"
        )


def _activations(hidden: list[Dense]) -> dict[str, Any]:
    names = [layer.function[0] for layer in hidden] or ["linear"]
    leaky = (layer.function[1] for layer in hidden if layer.function[0] == "leaky_relu")
    slopes = {_USUAL_SLOPE if slope is None else slope for slope in leaky}
    if len(slopes) > 1:
        raise FileError(f"leaky ReLUs of different slopes, {sorted(slopes)}, are not supported")
    return {
        "activation": names[0] if len(set(names)) == 1 else names,
        "negative_slope": next(iter(slopes - {_USUAL_SLOPE}), None),
    }


def _stored_layers(network: PolicyWeights) -> dict[str, Dense]:
    """Each layer by its name in the bundle."""
    chains = {"actor": network.actor, "critic": network.critic}
    chains |= {f"q{index}": chain for index, chain in enumerate(network.action_critics)}
    layers = {f"{role}.{i}": layer for role in chains for i, layer in enumerate(chains[role])}
    return layers | ({"log_std": network.log_std} if isinstance(network.log_std, Dense) else {})


def _layer_tensors(role: str, layer: Dense) -> dict[str, Array]:
    scalings = (step.tensor(layer.inputs) for step in layer.scalings)
    return {
        **{f"{role}.scaling.{index}": tensor for index, tensor in enumerate(scalings)},
        f"{role}.kernel": float32(layer.name, layer.kernel),
        f"{role}.bias": float32(layer.name, layer.bias),
    }


def float32(name: str, array: Array) -> Array:
    with np.errstate(over="ignore"):
        array = array.astype(np.float32)
    require_finite(name, array)
    return array

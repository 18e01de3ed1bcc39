"""What both generations of Stable-Baselines share: from an agent as it was read to its bundle."""

import base64
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.inputs import describe_inputs
from probserve_server.importers.policy.baselines.policy_classes import OwnClass
from probserve_server.importers.policy.baselines.spaces import Actions
from probserve_server.importers.policy.baselines.statistics import Training, find_statistics
from probserve_server.importers.policy.heads import Head
from probserve_server.importers.policy.networks import (
    LINEAR,
    Dense,
    Nonlinearity,
    Part,
    PolicyWeights,
    assemble,
)
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions, Unrecorded
from probserve_server.importers.sources.formats import Source
from probserve_server.importers.sources.inert import Instance
from probserve_server.importers.sources.pickles import parse_pickle
from probserve_server.models.policy.encoders.specs import InputSpec

_log = logging.getLogger(__name__)

HIDDEN: Nonlinearity = ("tanh", None)
"""Marks a layer that has the agent's activation, until it is known which that is."""

_RECORDED = (
    "layers", "value_layers", "log_std", "categorical", "weights", "action_low", "action_high",
    "q_values", "deterministic", "squash", "log_std_range",
)  # fmt: skip
_EXPLORATION = {"q-network": {"alpha", "epsilon"}, "deterministic": {"noise_std"}}


class AgentData:
    """The `data` of a zip: JSON, with pickles for some fields. Only those asked for are read."""

    def __init__(self, content: bytes) -> None:
        self.fields: dict[str, Any] = json.loads(content)

    def get(self, name: str) -> Any:
        value = self.fields.get(name)
        if isinstance(value, dict) and ":serialized:" in value:
            return parse_pickle(base64.b64decode(value[":serialized:"]), f"the field {name}")
        return value

    def space(self, name: str) -> Instance:
        if not isinstance(space := self.get(name), Instance):
            raise FileError(f"the agent was saved without its `{name}`, which the import needs")
        return space

    def class_in(self, name: str) -> object:
        """None if it is absent. One that cannot be read is a record that shows nothing."""
        try:
            return self.get(name)
        except FileError:
            return Instance("builtins.object")

    def members(self, name: str) -> list[str]:
        """What the class in this field itself defines, which the field lists in plain text."""
        value = self.fields.get(name)
        return list(value) if isinstance(value, dict) else []


@dataclass(frozen=True)
class Network:
    inputs: list[InputSpec]
    """Without their statistics."""
    weights: PolicyWeights
    head: Head
    parts: tuple[Part, ...] = ()
    """Its CNNs and LSTMs."""


@dataclass(frozen=True)
class Agent:
    actions: Actions
    network: Callable[[PolicyOptions], Network]
    function: Nonlinearity | Unrecorded
    """The hidden layers' activation."""
    own_class: OwnClass | None
    steps: int | None = None
    training: Training | None = None


def import_agent(source: Source, agent: Agent, options: PolicyOptions) -> Draft:
    options.refuse("a Stable-Baselines agent, whose file settles it", *_RECORDED)
    network = agent.network(options)
    _refuse_other_exploration(network.head, options)
    _check_class(agent.own_class, options)
    weights = _activated(network.weights, _function(agent, options))
    statistics = find_statistics(source.path, agent.training, options)
    inputs = describe_inputs(network.inputs, statistics, agent.training)
    if statistics:
        _log.info("observations are normalised with %s", statistics.path)
    axes = agent.actions.shape
    actions = Part({"action_shape": axes if len(axes) > 1 else None})
    origin = Provenance(
        source=source_name(source.path), format=source.format.value, step=agent.steps
    )
    return assemble(weights, network.head, origin, inputs, actions, *network.parts)


def actor_critic_head(actions: Actions, weights: PolicyWeights) -> Head:
    """The distribution that PPO, A2C and their like have for each action space."""
    outputs, log_std = weights.actor[-1].outputs, weights.log_std
    if log_std is not None:
        actions.require(outputs, "Box")
        record = {"type": "gaussian", "log_std": weights.log_std_form, "bounded": True}
        return Head(record, actions.bounds)
    records: dict[str, dict[str, Any]] = {
        "Discrete": {"type": "categorical"},
        "MultiDiscrete": {"type": "multi-categorical", "counts": actions.counts},
        "MultiBinary": {"type": "bernoulli"},
    }
    actions.require(outputs, *records)
    return Head(records[actions.kind])


def _refuse_other_exploration(head: Head, options: PolicyOptions) -> None:
    kind = head.record["type"]
    others = set().union(*_EXPLORATION.values()) - _EXPLORATION.get(kind, set())
    options.refuse(f"this agent, whose head is {kind}", *others)


def _check_class(cls: OwnClass | None, options: PolicyOptions) -> None:
    if cls is None:
        options.refuse("this agent, whose policy class is the library's", "assume_mlp")
    elif cls.doubt and not options.assume_mlp:
        raise NeedsFlag(
            f"the policy class {cls.name} may be no plain MLP: {cls.doubt}. If it and its bases "
            "change nothing but the sizes, activation or training, add --assume-mlp"
        )
    else:
        _log.warning("the policy class %s is taken for a plain MLP: its code is not run", cls.name)


def _function(agent: Agent, options: PolicyOptions) -> Nonlinearity:
    if isinstance(agent.function, Unrecorded):
        return options.required_activation(agent.function)
    options.refuse(f"this agent, which records {agent.function[0]}", "activation")
    return agent.function


def _activated(weights: PolicyWeights, function: Nonlinearity) -> PolicyWeights:
    def chain(layers: list[Dense]) -> list[Dense]:
        return [x if x.function == LINEAR else replace(x, function=function) for x in layers]

    return replace(
        weights,
        actor=chain(weights.actor),
        critic=chain(weights.critic),
        action_critics=list(map(chain, weights.action_critics)),
    )

"""What both generations of Stable-Baselines share: settings, spaces and activations."""

import base64
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy.agent_statistics import find_statistics
from probserve_server.importers.policy.networks import (
    Dense,
    Nonlinearity,
    PolicyWeights,
    policy_draft,
)
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions, Unrecorded
from probserve_server.importers.policy.policy_classes import OwnClass
from probserve_server.importers.sources.formats import Source
from probserve_server.importers.sources.inert import Instance, short_name
from probserve_server.importers.sources.pickles import parse_pickle

_log = logging.getLogger(__name__)

ONLY_MLP = "only the MLP policies of PPO, A2C and their like are"
_RECORDED = (
    "layers", "value_layers", "alpha", "log_std", "categorical", "weights", "action_low",
    "action_high", "epsilon", "q_values", "deterministic", "squash", "log_std_range", "noise_std",
)  # fmt: skip


class AgentData:
    """The `data` of a zip: JSON, with pickles for some fields. Only those asked for are read."""

    def __init__(self, content: bytes) -> None:
        self.fields: dict[str, Any] = json.loads(content)

    def get(self, name: str) -> Any:
        value = self.fields.get(name)
        if isinstance(value, dict) and ":serialized:" in value:
            return parse_pickle(base64.b64decode(value[":serialized:"]), f"the field {name}")
        return value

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
class Agent:
    observation_space: Instance
    action_space: Instance
    network: Callable[[], PolicyWeights]
    """Without activations. It is called once the spaces are known to be supported."""
    function: Nonlinearity | Unrecorded
    """The hidden layers' activation."""
    own_class: OwnClass | None
    steps: int | None = None
    normalised: bool | None = None
    """Whether it was trained behind a VecNormalize, if the file shows that."""


def import_agent(source: Source, agent: Agent, options: PolicyOptions) -> Draft:
    options.refuse("a Stable-Baselines agent, whose file settles it", *_RECORDED)
    sizes = _observation_size(agent.observation_space), _action_size(agent.action_space)
    network = agent.network()
    _check_class(agent.own_class, options)
    function = _function(agent, options)
    if sizes != (found := (network.actor[0].inputs, network.actor[-1].outputs)):
        raise FileError(f"the spaces have the sizes {sizes}, but the network has {found}")
    if (short_name(agent.action_space) == "Box") != (network.log_std is not None):
        raise FileError(f"the network's head does not suit its {short_name(agent.action_space)}")
    if network.log_std is not None:
        low, high = (agent.action_space.attribute(s).ravel().tolist() for s in ("low", "high"))
        options = replace(options, action_low=low, action_high=high)
    statistics = find_statistics(source.path, agent.normalised, options)
    actor, critic = (_activated(layers, function) for layers in (network.actor, network.critic))
    draft = policy_draft(
        replace(network, actor=actor, critic=critic),
        replace(options, normalize=statistics),
        Provenance(source=source_name(source.path), format=source.format.value, step=agent.steps),
    )
    if "observation.mean" in draft.shapes():
        _log.info("observations are normalised with %s", statistics)
    return draft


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


def _activated(layers: list[Dense], function: Nonlinearity) -> list[Dense]:
    return [*(replace(layer, function=function) for layer in layers[:-1]), layers[-1]]


def _observation_size(space: Instance) -> int:
    if short_name(space) != "Box":
        raise FileError(f"a {short_name(space)} observation space is not supported; only a Box is")
    low = space.attribute("low")
    if low.ndim == 3 and low.dtype == np.uint8:
        raise FileError("image observations are not supported")
    if low.ndim > 1:
        _log.info("an observation of shape %s is sent as one row, in C order", list(low.shape))
    return int(low.size)


def _action_size(space: Instance) -> int:
    if short_name(space) == "Box":
        return int(space.attribute("low").size)
    if short_name(space) != "Discrete":
        raise FileError(
            f"a {short_name(space)} action space is not supported; only Discrete and Box are"
        )
    if start := space.attributes.get("start", 0):
        raise FileError(f"a Discrete action space that starts at {start} is not supported")
    return int(space.attribute("n"))

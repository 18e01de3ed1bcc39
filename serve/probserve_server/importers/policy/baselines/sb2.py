"""Agents of stable-baselines 2 (TensorFlow 1): a pickle, or from version 2.7 a zip."""

import io
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.agents import (
    HIDDEN,
    Agent,
    AgentData,
    Network,
    actor_critic_head,
)
from probserve_server.importers.policy.baselines.policy_classes import (
    Library,
    OwnClass,
    class_activation,
    own_activation,
    own_class,
)
from probserve_server.importers.policy.baselines.spaces import read_actions, read_inputs
from probserve_server.importers.policy.networks import (
    Dense,
    Nonlinearity,
    PolicyWeights,
    check_sizes,
)
from probserve_server.importers.policy.options import PolicyOptions, Unrecorded
from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.embedded_code import lineage
from probserve_server.importers.sources.inert import Instance, Name, short_name
from probserve_server.importers.sources.pickles import read_pickle
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import ACTIVATIONS

Depths = tuple[int, int, int]
"""How many hidden layers are shared, the actor's own, and the critic's own."""

_LIBRARY = Library(
    "TensorFlow",
    modules=("stable_baselines.common.policies.",),
    members=frozenset({
        "_setup_init", "action", "deterministic_action", "neglogp", "obs_ph", "pdtype", "policy",
        "policy_proba", "proba_distribution", "proba_step", "processed_obs", "step", "value",
        "value_flat", "value_fn",
    }),
    settings=frozenset({
        "_action", "_deterministic_action", "_neglogp", "_pdtype", "_policy", "_policy_proba",
        "_proba_distribution", "_processed_obs", "_value", "_value_flat", "_value_fn", "cnn",
        "cnn_extractor", "obs_phs", "scale",
    }),
)  # fmt: skip

_ONLY_MLP = "of stable-baselines 2, only the MLP policies of PPO, A2C and their like are"
# By a part of the policy class's name.
_OTHER_POLICIES = {
    ".sac.": "the tanh-squashed policy of SAC",
    ".td3.": "the deterministic, tanh-squashed policy of TD3",
    ".ddpg.": "the deterministic, tanh-squashed policy of DDPG",
    ".deepq.": "a DQN, which has action values and no distribution,",
    "Lstm": "a recurrent (LSTM) policy",
    "Cnn": "a convolutional (CNN) policy",
}


def read_pickled(path: Path) -> Agent:
    pair: Any = read_pickle(path)
    return _agent(pair[0].get, pair[1])


def read_zip(path: Path) -> Agent:
    archive = Archive(path)
    with np.load(io.BytesIO(archive.read("parameters")), allow_pickle=False) as arrays:
        return _agent(AgentData(archive.read("data")).get, dict(arrays))


def _agent(setting: Callable[[str], Any], arrays: list[Array] | dict[str, Array]) -> Agent:
    if setting("action_space") is None:
        raise FileError("the pair in it has no `action_space`, so it is no stable-baselines agent")
    keywords = setting("policy_kwargs") or {}
    named = [cls.name for cls in lineage(setting("policy")) if isinstance(cls, Name)]
    for part, other in _OTHER_POLICIES.items():
        if any(part in name for name in named):
            raise FileError(f"{other} is not supported; {_ONLY_MLP}")
    if keywords.get("feature_extraction") == "cnn" or keywords.get("cnn_extractor"):
        raise FileError(f"a policy with a `cnn_extractor` is not supported; {_ONLY_MLP}")
    cls = own_class(setting("policy"), _LIBRARY)
    _check_spaces(setting("observation_space"), setting("action_space"))
    inputs, actions = (
        read_inputs(setting("observation_space")),
        read_actions(setting("action_space")),
    )

    def network(_: PolicyOptions) -> Network:
        if isinstance(arrays, dict):
            weights = _network({name.removesuffix(":0"): array for name, array in arrays.items()})
        else:
            weights = _network(
                _named(arrays, _depths(keywords, cls is None), actions.kind == "Box")
            )
        return Network(inputs, weights, actor_critic_head(actions, weights))

    return Agent(actions, network, _function(keywords.get("act_fun"), cls), cls)


def _check_spaces(observations: Instance, actions: Instance) -> None:
    if (kind := short_name(observations)) != "Box":
        raise FileError(f"a {kind} observation space is not supported; only a Box is")
    if (low := observations.attribute("low")).ndim == 3 and low.dtype == np.uint8:
        raise FileError("image observations are not supported")
    if (kind := short_name(actions)) not in ("Discrete", "Box"):
        raise FileError(f"a {kind} action space is not supported; only Discrete and Box are")


def _function(function: object, cls: OwnClass | None) -> Nonlinearity | Unrecorded:
    if function is None:
        return class_activation(cls, _LIBRARY) if cls else ("tanh", None)
    if not (isinstance(function, Name) and function.name.startswith("tensorflow")):
        return own_activation(function, _LIBRARY)
    if cls and cls.code.words & {*ACTIVATIONS} - {short_name(function)}:
        return class_activation(cls, _LIBRARY)
    for activation in ACTIVATIONS:
        if short_name(function) == activation:
            return activation, None
    raise FileError(f"the activation {short_name(function)} is not supported")


def _depths(keywords: dict[str, Any], is_stock: bool) -> Depths | None:
    if (layout := keywords.get("net_arch")) is not None:
        shared = len(list(itertools.takewhile(lambda entry: not isinstance(entry, dict), layout)))
        own = layout[shared] if shared < len(layout) else {}
        return shared, len(own.get("pi", ())), len(own.get("vf", ()))
    if (sizes := keywords.get("layers")) is not None:
        return 0, len(sizes), len(sizes)
    return (0, 2, 2) if is_stock else None


def _named(arrays: list[Array], depths: Depths | None, is_gaussian: bool) -> dict[str, Array]:
    """Before version 2.6 the arrays have no names, and come in the order they were made in."""
    hidden = (len(arrays) - is_gaussian) // 2 - 3
    splits = [(a, b, hidden - a - b) for a in range(hidden + 1) for b in range(hidden + 1 - a)]
    layouts = [list(_names(split, is_gaussian)) for split in ([depths] if depths else splits)]
    named = [
        dict(zip(names, arrays, strict=True)) for names in layouts if len(names) == len(arrays)
    ]
    fitting = [tensors for tensors in named if _fits(tensors)]
    if len(fitting) != 1:
        raise FileError(
            f"its {len(arrays)} unnamed arrays fit {len(fitting)} layouts of an MLP policy; "
            "saved again by stable-baselines 2.6 or later, they have names"
        )
    return fitting[0]


def _names(depths: Depths, is_gaussian: bool) -> Iterator[str]:
    shared, actor, critic = depths
    layers = [f"shared_fc{index}" for index in range(shared)]
    for index in range(max(actor, critic)):
        layers += [f"pi_fc{index}"] * (index < actor) + [f"vf_fc{index}"] * (index < critic)
    for layer in (*layers, "vf", "pi", "q"):
        yield from (f"model/{layer}/w", f"model/{layer}/b")
        if layer == "pi" and is_gaussian:
            yield "model/pi/logstd"


def _fits(tensors: dict[str, Array]) -> bool:
    try:
        network = _network(tensors)
        check_sizes(network.actor, network.critic)
    except (FileError, ValueError):
        return False
    return True


def _network(tensors: dict[str, Array]) -> PolicyWeights:
    """The `q` layer is not used, and TRPO keeps an older policy outside `model/`."""
    left = {
        name.removeprefix("model/"): array
        for name, array in tensors.items()
        if name.startswith("model/") and not name.startswith("model/q/")
    }

    def take(name: str) -> Dense:
        if f"{name}/w" not in left:
            raise FileError(f"a policy with no model/{name}/w is not supported; {_ONLY_MLP}")
        return Dense(name, left.pop(f"{name}/w"), left.pop(f"{name}/b"))

    def hidden(family: str) -> list[Dense]:
        names = (f"{family}_fc{index}" for index in itertools.count())
        present = itertools.takewhile(lambda name: f"{name}/w" in left, names)
        return [replace(take(name), function=HIDDEN) for name in present]

    shared = hidden("shared")
    actor, critic = ([*shared, *hidden(head), take(head)] for head in ("pi", "vf"))
    log_std = left.pop("pi/logstd", None)
    if left:
        raise FileError(f"{next(iter(left))} is no part of an MLP policy, so it is not supported")
    return PolicyWeights(
        actor, critic, None if log_std is None else log_std.reshape(actor[-1].outputs)
    )

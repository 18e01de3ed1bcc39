"""Stable-Baselines3 agents: the zip that `model.save` writes."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.agents import ONLY_MLP, Agent, AgentData
from probserve_server.importers.policy.networks import Dense, Nonlinearity, PolicyWeights
from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.inert import Instance, Name, full_name, short_name
from probserve_server.importers.sources.torch_files import read_state_dict
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import Activation

_log = logging.getLogger(__name__)

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_ACTIVATIONS: dict[str, Activation] = {
    "Tanh": "tanh", "ReLU": "relu", "LeakyReLU": "leaky_relu", "ReLU6": "relu6", "ELU": "elu",
    "SELU": "selu", "GELU": "gelu", "SiLU": "silu", "Mish": "mish", "Sigmoid": "sigmoid",
    "Softplus": "softplus", "Softsign": "softsign", "Identity": "linear",
}  # fmt: skip
_TORCH_SLOPE = 0.01
_EXPLN_EPSILON = 1e-6

# By a part of a tensor's name.
_OTHER_POLICIES = {
    "actor.log_std": "the tanh-squashed policy of SAC or TQC",
    "actor.mu": "the deterministic, tanh-squashed policy of TD3 or DDPG",
    "q_net.": "a DQN, which has action values and no distribution,",
    "quantile_net.": "a QR-DQN, which has action values and no distribution,",
    "lstm_actor.": "a recurrent (LSTM) policy",
    ".cnn.": "a convolutional (CNN) policy",
}


def read_agent(path: Path) -> Agent:
    archive = Archive(path)
    settings = AgentData(archive.read("data"))
    tensors = read_state_dict(archive.read("policy.pth"), "policy.pth")
    for part, policy in _OTHER_POLICIES.items():
        if any(part in name for name in tensors):
            raise FileError(f"{policy} is not supported; {ONLY_MLP}")
    keywords = settings.get("policy_kwargs") or {}
    return Agent(
        settings.get("observation_space"),
        settings.get("action_space"),
        lambda: _network(tensors, keywords, bool(settings.get("use_sde"))),
        _function(keywords.get("activation_fn"), _custom_class(settings)),
        settings.get("num_timesteps"),
        _was_normalised(settings.fields),
    )


def _was_normalised(fields: dict[str, Any]) -> bool | None:
    """Training keeps the last observation, and behind a VecNormalize also its original."""
    if fields.get("_last_original_obs") is not None:
        return True
    return False if "_last_original_obs" in fields and fields.get("_last_obs") else None


def _custom_class(settings: AgentData) -> str | None:
    """The module of the user's own policy class. Its code is never read, so it may add none."""
    module = settings.class_module("policy_class")
    if module is None or module.startswith(_LIBRARIES):
        return None
    for name, text in settings.fields["policy_class"].items():
        if name != "__init__" and str(text).startswith("<function"):
            raise FileError(f"a policy class with its own `{name}` is not supported")
    _log.warning("the policy class from %s is taken for a plain MLP: its code is not read", module)
    return module


def _function(factory: object, custom_class: str | None) -> Nonlinearity | str:
    if factory is None:
        unknown = f"the policy class from {custom_class} may set any activation"
        return unknown if custom_class else ("tanh", None)
    positional, keywords = (), {}
    if isinstance(factory, Instance) and factory.name == "functools.partial":
        factory, positional, keywords = factory.state[:3]
    if not (isinstance(factory, Name) and factory.name.startswith("torch.nn.")):
        return "its activation is the user's own code, which is not run"
    if short_name(factory) not in _ACTIVATIONS:
        raise FileError(f"the activation {short_name(factory)} is not supported")
    activation = _ACTIVATIONS[short_name(factory)]
    arguments = [*positional, *(v for k, v in (keywords or {}).items() if k != "inplace")]
    if activation == "leaky_relu":
        return activation, float(arguments[0]) if arguments else _TORCH_SLOPE
    if arguments:
        raise FileError(f"{short_name(factory)} with the arguments {arguments} is not supported")
    return activation, None


def _network(tensors: dict[str, Array], keywords: dict[str, Any], use_sde: bool) -> PolicyWeights:
    if keywords.get("squash_output"):
        raise FileError("a tanh-squashed policy (squash_output) is not supported")
    extractor = keywords.get("features_extractor_class")
    if extractor is not None and not full_name(extractor).endswith("torch_layers.FlattenExtractor"):
        raise FileError(f"a custom features_extractor_class is not supported; {ONLY_MLP}")
    left = dict(tensors)
    shared = _hidden(left, "shared_net")  # Only before version 1.8.
    actor = [*shared, *_hidden(left, "policy_net"), _take(left, "action_net")]
    critic = [*shared, *_hidden(left, "value_net"), _take(left, "value_net")]
    log_std = left.pop("log_std", None)
    if left:
        raise FileError(f"{next(iter(left))} is no part of an MLP policy, so it is not supported")
    if log_std is not None:
        log_std = _log_std(log_std, actor[-1], use_sde, bool(keywords.get("use_expln")))
    return PolicyWeights(actor, critic, log_std)


def _hidden(left: dict[str, Array], net: str) -> list[Dense]:
    """Layers alternate with activations, so they have the even numbers."""
    layers: list[Dense] = []
    while f"{(name := f'mlp_extractor.{net}.{2 * len(layers)}')}.weight" in left:
        layers.append(_take(left, name))
    return layers


def _take(left: dict[str, Array], name: str) -> Dense:
    if f"{name}.weight" not in left:
        raise FileError(f"a policy with no {name} is not supported; {ONLY_MLP}")
    return Dense(name, left.pop(f"{name}.weight").T, left.pop(f"{name}.bias"))


def _log_std(stored: Array, last: Dense, use_sde: bool, use_expln: bool) -> Array:
    if not use_sde:
        return stored.reshape(last.outputs)
    if use_expln:
        # The deviation is exp(x) up to 0, and grows as a logarithm from there.
        slowed = np.log1p(np.log1p(np.maximum(stored, 0.0, dtype=float) + _EXPLN_EPSILON))
        stored = np.where(stored > 0, slowed, stored)
    return np.broadcast_to(stored, last.kernel.shape)

"""Stable-Baselines3 agents: the zip that `model.save` writes."""

from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.agents import ONLY_MLP, Agent, AgentData
from probserve_server.importers.policy.networks import Dense, Nonlinearity, PolicyWeights
from probserve_server.importers.policy.options import DEFAULT_SLOPES, Unrecorded
from probserve_server.importers.policy.policy_classes import (
    Library,
    OwnClass,
    class_activation,
    own_activation,
    own_class,
)
from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.inert import Instance, Name, short_name
from probserve_server.importers.sources.torch_files import read_state_dict
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import Activation

_LIBRARY = Library(
    "PyTorch",
    modules=("stable_baselines3.", "sb3_contrib."),
    members=frozenset({
        "_build", "_build_mlp_extractor", "_call_impl", "_get_action_dist_from_latent",
        "_get_latent", "_load_from_state_dict", "_predict", "_update_features_extractor",
        "_wrapped_call_impl", "evaluate_actions", "extract_features", "forward",
        "get_distribution", "load_state_dict", "make_features_extractor", "obs_to_tensor",
        "predict", "predict_values", "scale_action", "set_training_mode", "squash_output",
        "state_dict", "unscale_action",
    }),
    settings=frozenset({
        "_squash_output", "action_dist", "action_net", "dist_kwargs", "features_extractor",
        "features_extractor_class", "mlp_extractor", "pi_features_extractor",
        "register_forward_hook", "register_forward_pre_hook", "use_expln", "value_net",
        "vf_features_extractor",
    }),
)  # fmt: skip
_FLATTEN = Name("stable_baselines3.common.torch_layers.FlattenExtractor")
_ACTIVATIONS: dict[str, Activation] = {
    "Tanh": "tanh", "ReLU": "relu", "LeakyReLU": "leaky_relu", "ReLU6": "relu6", "ELU": "elu",
    "SELU": "selu", "GELU": "gelu", "SiLU": "silu", "Mish": "mish", "Sigmoid": "sigmoid",
    "Softplus": "softplus", "Softsign": "softsign", "Identity": "linear",
}  # fmt: skip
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
    stored = settings.class_in("policy_class")
    cls = own_class(stored, _LIBRARY, settings.members("policy_class")) if stored else None
    return Agent(
        settings.get("observation_space"),
        settings.get("action_space"),
        lambda: _network(tensors, keywords, bool(settings.get("use_sde"))),
        _function(keywords.get("activation_fn"), cls),
        cls,
        settings.get("num_timesteps"),
        _was_normalised(settings.fields),
    )


def _was_normalised(fields: dict[str, Any]) -> bool | None:
    """Training keeps the last observation, and behind a VecNormalize also its original."""
    if fields.get("_last_original_obs") is not None:
        return True
    return False if "_last_original_obs" in fields and fields.get("_last_obs") else None


def _function(factory: object, cls: OwnClass | None) -> Nonlinearity | Unrecorded:
    """`factory` is what the policy class was given, which it is free to replace."""
    if factory is None:
        return class_activation(cls, _LIBRARY) if cls else ("tanh", None)
    module, positional, keywords = factory, (), {}
    if isinstance(factory, Instance) and factory.name == "functools.partial":
        module, positional, keywords = factory.state[:3]
    if not (isinstance(module, Name) and module.name.startswith("torch.nn.")):
        return own_activation(factory, _LIBRARY)
    if cls and _may_replace(cls, short_name(module)):
        return class_activation(cls, _LIBRARY, factory)
    return _torch_function(short_name(module), positional, keywords or {})


def _may_replace(cls: OwnClass, given: str) -> bool:
    others = cls.code.words & _ACTIVATIONS.keys() - {given}
    return bool(others) or (given in cls.code.words and cls.code.may_set_slope)


def _torch_function(
    name: str, positional: tuple[Any, ...], keywords: dict[str, Any]
) -> Nonlinearity:
    if name not in _ACTIVATIONS:
        raise FileError(f"the activation {name} is not supported")
    arguments = [*positional, *(v for k, v in keywords.items() if k != "inplace")]
    if name == "LeakyReLU":
        return "leaky_relu", float(arguments[0]) if arguments else DEFAULT_SLOPES["PyTorch"]
    if (name, arguments) == ("GELU", ["tanh"]):
        return "gelu_tanh", None
    if arguments and (name, arguments) not in (("GELU", ["none"]), ("ELU", [1])):
        raise FileError(f"{name} with the arguments {arguments} is not supported")
    return _ACTIVATIONS[name], None


def _network(tensors: dict[str, Array], keywords: dict[str, Any], use_sde: bool) -> PolicyWeights:
    if keywords.get("squash_output"):
        raise FileError("a tanh-squashed policy (squash_output) is not supported")
    if keywords.get("features_extractor_class") not in (None, _FLATTEN):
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

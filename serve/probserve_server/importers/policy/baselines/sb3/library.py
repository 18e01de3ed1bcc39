"""What is known of the library's code: its classes' members, and PyTorch's activations."""

from typing import Any

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.policy_classes import (
    Library,
    OwnClass,
    class_activation,
    own_activation,
)
from probserve_server.importers.policy.networks import Nonlinearity
from probserve_server.importers.policy.options import DEFAULT_SLOPES, Unrecorded
from probserve_server.importers.sources.inert import Instance, Name, short_name
from probserve_server.models.policy.spec import Activation

LIBRARY = Library(
    "PyTorch",
    modules=("stable_baselines3.", "sb3_contrib."),
    members=frozenset({
        "_build", "_build_mlp_extractor", "_call_impl", "_get_action_dist_from_latent",
        "_get_latent", "_load_from_state_dict", "_predict", "_process_sequence",
        "_update_features_extractor", "_wrapped_call_impl", "evaluate_actions", "extract_features",
        "forward", "get_distribution", "load_state_dict", "make_actor", "make_critic",
        "make_features_extractor", "make_q_net", "make_quantile_net", "obs_to_tensor", "predict",
        "predict_values", "scale_action", "set_training_mode", "squash_output", "state_dict",
        "unscale_action",
    }),
    settings=frozenset({
        "_squash_output", "action_dist", "action_net", "actor", "actor_kwargs", "batch_norm_eps",
        "clip_mean", "critic", "critic_kwargs", "dist_kwargs", "features_extractor",
        "features_extractor_class", "lstm_actor", "lstm_critic", "lstm_kwargs", "mlp_extractor",
        "net_args", "normalize_images", "pi_features_extractor", "q_net", "quantile_net",
        "register_forward_hook", "register_forward_pre_hook", "sde_net_arch", "use_expln",
        "value_net", "vf_features_extractor",
    }),
)  # fmt: skip
_ACTIVATIONS: dict[str, Activation] = {
    "Tanh": "tanh", "ReLU": "relu", "LeakyReLU": "leaky_relu", "ReLU6": "relu6", "ELU": "elu",
    "SELU": "selu", "GELU": "gelu", "SiLU": "silu", "Mish": "mish", "Sigmoid": "sigmoid",
    "Softplus": "softplus", "Softsign": "softsign", "Identity": "linear",
}  # fmt: skip


def hidden_function(
    factory: object, cls: OwnClass | None, default: Activation
) -> Nonlinearity | Unrecorded:
    """`factory` is what the policy class was given, which it is free to replace."""
    if factory is None:
        return class_activation(cls, LIBRARY) if cls else (default, None)
    module, positional, keywords = factory, (), {}
    if isinstance(factory, Instance) and factory.name == "functools.partial":
        module, positional, keywords = factory.state[:3]
    if not (isinstance(module, Name) and module.name.startswith("torch.nn.")):
        return own_activation(factory, LIBRARY)
    if cls and _may_replace(cls, short_name(module)):
        return class_activation(cls, LIBRARY, factory)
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

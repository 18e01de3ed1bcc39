"""What a state dict shows of its head, in the layouts of CleanRL and Stable-Baselines3."""

import logging

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy import conventions
from probserve_server.importers.policy.chains import Chain
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.policy.recorded_bounds import with_bounds
from probserve_server.importers.sources.state_dicts import StateDict
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)

SB3_LOG_STD_RANGE = [-20.0, 2.0]


def rescaling(file: StateDict, actor: Chain) -> list[str]:
    """The buffers with which CleanRL's DDPG, TD3 and SAC stretch tanh, if this actor has them."""
    scopes = actor[-1].name.split(".")[:-1]
    for depth in range(len(scopes), -1, -1):
        names = [".".join([*scopes[:depth], last]) for last in ("action_scale", "action_bias")]
        if all(name in file.tensors for name in names):
            return names
    return []


def is_cleanrl_sac(file: StateDict, actor: Chain) -> bool:
    name = actor[-1].name
    has_log_std = f"{name.removesuffix('fc_mean')}fc_logstd.weight" in file.tensors
    return name.endswith("fc_mean") and has_log_std and bool(rescaling(file, actor))


def is_sb3_sac(actor: Chain) -> bool:
    return "latent_pi." in actor[0].name and actor[-1].name.endswith("mu")


def is_squashed(file: StateDict, actor: Chain) -> bool:
    is_sb3_off_policy = any("critic.qf0." in name for name in file.tensors)
    return is_sb3_off_policy or is_sb3_sac(actor) or bool(rescaling(file, actor))


def labels(file: StateDict) -> list[str]:
    return [file.source.path.name, *dict.fromkeys(file.groups.values()), *file.tensors]


def refuse_rescaled_log_std(file: StateDict, actor: Chain, options: PolicyOptions) -> None:
    if is_cleanrl_sac(file, actor) and not options.denies_log_std:
        raise NeedsFlag(
            "CleanRL's SAC rescales its log standard deviation with tanh, which is not supported; "
            "for its greedy action alone, import it with --squash --deterministic"
        )


def head_options(file: StateDict, actor: Chain, options: PolicyOptions) -> PolicyOptions:
    """The flags, checked against the layout, and with the bounds that the file records."""
    if is_squashed(file, actor) and not options.squash:
        raise NeedsFlag(
            "it has the layout of SAC, TD3 or DDPG, whose actions go through tanh; add --squash"
        )
    if is_sb3_sac(actor) and options.log_std and not options.log_std_range:
        raise NeedsFlag(
            "Stable-Baselines3's SAC clamps its log standard deviation; add --log-std-range -20,2"
        )
    conventions.check_logits_are_meant(actor[-1].name, labels(file), options)
    _note_what_is_not_recorded(actor, options)
    if not (names := rescaling(file, actor)):
        return options
    radius, centre = (_per_action(file, name, actor[-1].outputs) for name in names)
    return with_bounds(options, centre - radius, centre + radius)


def _per_action(file: StateDict, name: str, width: int) -> Array:
    """From a vector environment's action space, a buffer has one row for each environment."""
    rows = np.atleast_2d(file.weight(name))
    if rows.ndim > 2 or rows.shape[1] not in (1, width) or not rows.size or (rows != rows[0]).any():
        raise FileError(f"{name} {list(rows.shape)} does not hold one number for each action")
    return np.broadcast_to(rows[0], width)


def _note_what_is_not_recorded(actor: Chain, options: PolicyOptions) -> None:
    if "actor_mean." in actor[-1].name and not (options.normalize or options.no_normalize):
        _log.warning(
            "CleanRL's continuous PPO normalises observations with statistics that it does not "
            "save, and none are applied; if this run did, give them with --normalize"
        )
    if actor[-1].name.endswith("action_net"):
        _log.warning(
            "a state dict does not record the agent's spaces, so observations are taken for a Box, "
            "and actions for Discrete or a Box; the zip that `model.save` writes has them"
        )

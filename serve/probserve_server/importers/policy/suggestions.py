"""Flags that would import a state dict or an ONNX file, for a person to check."""

import re
from dataclasses import dataclass, field
from typing import Any

from probserve_server.importers.policy import conventions
from probserve_server.importers.policy.onnx import policy as onnx_policy
from probserve_server.importers.policy.onnx.outputs import operation
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions, flag_of
from probserve_server.importers.policy.pytorch import heads as torch_heads
from probserve_server.importers.policy.pytorch import leftovers
from probserve_server.importers.policy.pytorch import policy as torch_policy
from probserve_server.importers.policy.pytorch.layers import dense_layers, refuse_other_networks
from probserve_server.importers.policy.pytorch.roles import Roles, likely_roles, names
from probserve_server.importers.sources.state_dicts import StateDict

Flags = dict[str, Any]
"""Some of the fields of `PolicyOptions`."""

_UNIT_BOX: Flags = {"action_low": [-1.0], "action_high": [1.0]}
_EPSILON: Flags = {"epsilon": 0.05}  # Where CleanRL's and Stable-Baselines3's DQNs end.
_OFF_POLICY_ACTOR = re.compile(r"latent_pi\.|(^|\.)fc_(mu|mean)$")


@dataclass(frozen=True)
class Suggestion:
    shown: Flags = field(default_factory=dict)
    """What the file's names and layout show."""
    usual: Flags = field(default_factory=dict)
    """What the file does not record, with the usual values."""

    @property
    def options(self) -> PolicyOptions:
        return PolicyOptions(**self.shown, **self.usual)

    @property
    def arguments(self) -> list[str]:
        flags = (self.shown | self.usual).items()
        return [word for name, value in flags for word in (flag_of(name), *_words(value))]

    @property
    def doubts(self) -> list[str]:
        """What a person must check before running it."""
        if not self.usual:
            return []
        guessed = ", ".join(map(flag_of, self.usual))
        doubts = [f"{guessed}: the file does not record this, so it is only the usual choice"]
        if self.usual.keys() & {"categorical", "epsilon", "deterministic"}:
            doubts.append(f"the outputs' meaning: {conventions.HEAD_CHOICES}")
        return doubts


def _words(value: Any) -> list[str]:
    if value is True:
        return []
    items = value if isinstance(value, list) else [value]
    return [",".join(f"{item:g}" if isinstance(item, float) else item for item in items)]


def for_state_dict(file: StateDict) -> Suggestion:
    layers = dense_layers(file)
    refuse_other_networks(file, layers)
    if (roles := likely_roles(file, list(layers.values()))) is None:
        raise NeedsFlag("the names do not show the policy's layers; give them with --layers")
    head = _state_dict_head(file, roles, torch_policy.spreads(file, layers))
    chains = {"layers": names(roles.actor), "value_layers": names(roles.critic)}
    is_off_policy = "squash" in head.shown or "epsilon" in head.usual
    usual: Flags = {"activation": "relu" if is_off_policy else "tanh"}
    usual = usual if roles.actor[1:] or roles.critic[1:] else {}
    usual |= {"no_normalize": True} if leftovers.statistics(file) else {}
    shown = {name: chain for name, chain in chains.items() if chain}
    return Suggestion(shown | head.shown, usual | head.usual)


def _state_dict_head(file: StateDict, roles: Roles, spreads: list[str]) -> Suggestion:
    actor = roles.actor
    logs = [name for name in spreads if conventions.LOG_STD.search(name)]
    usable = logs and not torch_heads.is_cleanrl_sac(file, actor)
    head: Flags = {"log_std": logs[0]} if usable else {"deterministic": True} if spreads else {}
    if not torch_heads.is_squashed(file, actor):
        last = actor[-1]
        return (
            Suggestion(head)
            if head
            else _by_name(last.name, last.outputs, torch_heads.labels(file))
        )
    if usable and torch_heads.is_sb3_sac(actor):
        head["log_std_range"] = torch_heads.SB3_LOG_STD_RANGE
    return Suggestion(
        head | {"squash": True}, {} if torch_heads.rescaling(file, actor) else _UNIT_BOX
    )


def for_graph(traced: onnx_policy.Traced) -> Suggestion:
    """For a graph that does not import as it is."""
    actor = onnx_policy.likely_actor(traced)
    shown: Flags = {"layers": [actor.name]} if traced.outputs[1:] else {}
    log_std = next(iter(onnx_policy.spreads(traced, actor)), None)
    usual: Flags = {"log_std": log_std} if log_std else {}
    if not onnx_policy.is_gaussian_readable(traced, actor, log_std):
        usual = {"deterministic": True}
    ending = list(map(operation, actor.ending))
    if "tanh" in ending:
        return Suggestion(shown, usual | (_UNIT_BOX if ending[-1] == "tanh" else {}))
    if not ending and any(map(_OFF_POLICY_ACTOR.search, actor.names)):
        return Suggestion(shown, usual | {"squash": True} | _UNIT_BOX)
    if usual or (ending and ending[0] != "ArgMax"):
        return Suggestion(shown, usual)
    width = 2 if ending else actor.width
    return Suggestion(shown, _by_name(actor.names[-1], width, traced.labels).usual)


def _by_name(last: str, width: int, labels: list[str]) -> Suggestion:
    likely = conventions.likely_outputs(last, labels)
    if width == 1 or (likely and likely[0] == "continuous actions"):
        return Suggestion(usual={"deterministic": True})
    return Suggestion(usual=_EPSILON if likely else {"categorical": True})

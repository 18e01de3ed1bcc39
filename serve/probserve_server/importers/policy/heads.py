"""A policy's head, as the flags describe it where the source does not."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.models.calls import Array
from probserve_server.models.policy.heads.specs import LogStd

Bounds = dict[str, Array]
"""`action.low` and `action.high`, each float32 [actions]. Empty if there are none."""


@dataclass(frozen=True)
class Head:
    record: dict[str, Any]
    """The manifest's `head`."""
    tensors: dict[str, Array] = field(default_factory=dict)


def flagged_head(last: str, width: int, log_std: LogStd | None, options: PolicyOptions) -> Head:
    """`last` is the name of the actor's last layer, and `width` its number of outputs."""
    if log_std is None and not (options.deterministic or options.squash):
        return _discrete(last, width, options)
    bounds = _flagged_bounds(options, width)
    if options.squash and not can_stretch(bounds):
        raise NeedsFlag(
            "--squash stretches tanh to the action bounds; give finite ones with --action-low and "
            "--action-high, each low below its high"
        )
    if log_std is None:
        treatment: Literal["squash", "clip"] = "squash" if options.squash else "clip"
        return deterministic(treatment if bounds else None, bounds, width, options)
    if not options.squash:
        return Head({"type": "gaussian", "log_std": log_std, "bounded": bool(bounds)}, bounds)
    limits = options.log_std_range and tuple(options.log_std_range)
    return Head({"type": "squashed-gaussian", "log_std": log_std, "clip_log_std": limits}, bounds)


def q_network(options: PolicyOptions, stored_epsilon: float | None = None) -> Head:
    if options.alpha is not None:
        return Head({"type": "q-network", "alpha": options.alpha})
    if (epsilon := stored_epsilon if options.epsilon is None else options.epsilon) is None:
        raise NeedsFlag(
            "Q-values do not say how an action is chosen; add --epsilon for an epsilon-greedy "
            "policy, or --alpha for a Boltzmann one"
        )
    return Head({"type": "q-network", "epsilon": epsilon})


def deterministic(
    treatment: Literal["squash", "clip"] | None, bounds: Bounds, width: int, options: PolicyOptions
) -> Head:
    record = {"type": "deterministic", "bounds": treatment, "noisy": bool(options.noise_std)}
    if not options.noise_std:
        return Head(record, bounds)
    log_std = np.log(_per_action("--noise-std", options.noise_std, width)).astype(np.float32)
    return Head(record, bounds | {"log_std": log_std})


def action_bounds(low: Array, high: Array) -> Bounds:
    with np.errstate(over="ignore"):
        return {"action.low": low.astype(np.float32), "action.high": high.astype(np.float32)}


def can_stretch(bounds: Bounds) -> bool:
    """Whether there is a map from the unit box onto these bounds, and back."""
    if not bounds or not all(np.isfinite(side).all() for side in bounds.values()):
        return False
    return bool((bounds["action.low"] < bounds["action.high"]).all())


def _discrete(last: str, width: int, options: PolicyOptions) -> Head:
    if options.action_low or options.action_high:
        raise FileError(
            "action bounds are for a Gaussian policy, which needs --log-std, or for one with "
            "--deterministic or --squash"
        )
    if options.noise_std:
        raise NeedsFlag("--noise-std goes with --deterministic or --squash")
    if width == 1:
        raise NeedsFlag(
            f"{last} has one output, so it is no choice among actions; a continuous policy needs "
            "--log-std, --deterministic or --squash, and a critic goes in --value-layers"
        )
    if options.q_values or options.epsilon is not None:
        return q_network(options)
    return Head({"type": "categorical", "alpha": 1.0 if options.alpha is None else options.alpha})


def _flagged_bounds(options: PolicyOptions, width: int) -> Bounds:
    if not (options.action_low or options.action_high):
        return {}
    low = _per_action("--action-low", options.action_low or [-np.inf], width)
    high = _per_action("--action-high", options.action_high or [np.inf], width)
    if not (low <= high).all():
        raise FileError("each --action-low must be at most its --action-high")
    return action_bounds(low, high)


def _per_action(flag: str, values: list[float], width: int) -> Array:
    if len(values) not in (1, width):
        raise FileError(f"{flag}: got {len(values)} numbers; expected 1 or {width}")
    return np.broadcast_to(np.array(values, np.float64), width)

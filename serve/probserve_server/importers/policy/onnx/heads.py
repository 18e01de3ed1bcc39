"""The head that an ONNX graph shows after the actor's last layer, as the flags that describe it."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy import conventions
from probserve_server.importers.policy.folding import Step
from probserve_server.importers.policy.networks import Dense, Scaling
from probserve_server.importers.policy.onnx.outputs import Output, affine, are_same, operation
from probserve_server.importers.policy.onnx.values import Clip, Draw, Rows
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.policy.recorded_bounds import with_bounds
from probserve_server.models.calls import Array

_CHOOSING = ("softmax", "log_softmax", "ArgMax", "Multinomial")
_DISCRETE_FLAGS = ("categorical", "alpha", "epsilon", "q_values")
_CONTINUOUS_FLAGS = ("log_std", "deterministic", "squash", "noise_std", "action_low", "action_high")


@dataclass(frozen=True)
class LogStd:
    name: str
    value: Dense | Array
    limits: list[float] | None = None
    is_of_action: bool = False
    """Whether the graph itself uses it, in a draw or a density."""


def head_options(
    actor: Output, log_std: LogStd | None, labels: list[str], options: PolicyOptions
) -> PolicyOptions:
    ending = tuple(step for step in actor.ending if not isinstance(step, Draw))
    if any(isinstance(step, Draw) for step in actor.ending[1:]):
        raise actor.unsupported(next(x for x in actor.ending[1:] if isinstance(x, Draw)))
    if actor.ending and operation(actor.ending[0]) in _CHOOSING:
        return _discrete(actor, labels, options)
    if actor.ending or log_std:
        options.refuse("this graph, whose actions are continuous", *_DISCRETE_FLAGS)
    elif not options.given(*conventions.HEAD_FLAGS):
        raise conventions.unknown_outputs(f"the graph does not show what {actor.name!r} means")
    if ending and operation(ending[0]) == "tanh":
        options = _squashed(actor, ending[1:], options)
    elif ending:
        options = _clipped(actor, ending, log_std, options)
    elif log_std and log_std.is_of_action:
        options.refuse("this graph, whose Gaussian is not squashed", "squash")
    return _with_log_std(log_std, options) if log_std else options


def _discrete(actor: Output, labels: list[str], options: PolicyOptions) -> PolicyOptions:
    """Normalising logits twice changes nothing, but probabilities are not logits."""
    options.refuse("this graph, which chooses among actions", *_CONTINUOUS_FLAGS)
    state = "logits"
    for step in actor.ending:
        state = _AFTER.get((state, operation(step)), "")
        if not state:
            raise actor.unsupported(step)
    if operation(actor.ending[0]) == "ArgMax":
        conventions.check_logits_are_meant(actor.names[-1], labels, options)
    else:
        options.refuse("this graph, which takes a softmax of its logits", "epsilon")
    return options


_AFTER = {
    ("logits", "log_softmax"): "logits",
    ("logits", "softmax"): "probabilities",
    ("logits", "ArgMax"): "choice",
    ("logits", "Multinomial"): "choice",
    ("probabilities", "Log"): "logits",
    ("probabilities", "ArgMax"): "choice",
}


def _squashed(actor: Output, after_tanh: tuple[Step, ...], options: PolicyOptions) -> PolicyOptions:
    scalings = tuple(takewhile(lambda step: isinstance(step, Scaling), after_tanh))
    radius, centre = affine(scalings, actor.width)
    low, high = centre - radius, centre + radius
    for step in after_tanh[len(scalings) :]:
        slack = 1e-6 * abs(radius)
        if not (
            isinstance(step, Clip)
            and np.all((step.low <= low + slack) & (step.high >= high - slack))
        ):
            raise actor.unsupported(step)
    if scalings:
        return with_bounds(replace(options, squash=True), low, high)
    if not (options.action_low and options.action_high):
        raise NeedsFlag(
            f"{actor.name!r} ends in tanh, so it lies in [-1, 1], and the environment's bounds are "
            "not recorded; add --action-low and --action-high"
        )
    return replace(options, squash=True)


def _clipped(
    actor: Output, ending: tuple[Step, ...], log_std: LogStd | None, options: PolicyOptions
) -> PolicyOptions:
    if not isinstance(clip := ending[0], Clip) or ending[1:]:
        raise actor.unsupported(ending[0])
    options.refuse("this graph, which clips its actions", "squash")
    low, high = (np.broadcast_to(limit, actor.width) for limit in (clip.low, clip.high))
    return with_bounds(options if log_std else replace(options, deterministic=True), low, high)


def _with_log_std(log_std: LogStd, options: PolicyOptions) -> PolicyOptions:
    if log_std.limits and not options.squash:
        raise NeedsFlag(f"{log_std.name} is clamped, which is supported only with --squash")
    if log_std.limits and options.log_std_range not in (None, log_std.limits):
        raise FileError(f"--log-std-range: the graph records {log_std.limits}")
    limits = log_std.limits or options.log_std_range
    return replace(options, log_std=log_std.name, log_std_range=limits)


def read_log_std(name: str, value: object, actor: Output, is_log: bool = True) -> LogStd:
    """`value` is a constant or a layer beside the actor's last. Unless `is_log`, it is the std."""
    if isinstance(value, Rows) and value.layers:
        return _log_std_layer(Output.of(name, value), actor, is_log)
    if not isinstance(value, np.ndarray) or value.shape[-1:] not in ((), (1,), (actor.width,)):
        raise FileError(f"{name} is no layer, and not one number for each action")
    rows = np.atleast_1d(value).astype(np.float64)
    rows = rows.reshape(-1, rows.shape[-1])
    if (rows != rows[0]).any():
        raise FileError(f"{name} {list(value.shape)} is not one number for each action")
    return LogStd(name, np.broadcast_to(rows[0] if is_log else np.log(rows[0]), actor.width))


def _log_std_layer(output: Output, actor: Output, is_log: bool) -> LogStd:
    if not are_same(output.hidden, actor.hidden):
        raise FileError(f"{output} must take the same hidden layer as {actor}")
    ending, limits = list(output.ending), None
    if ending and operation(ending[-1]) == "Exp":
        ending.pop()
    elif not is_log:
        raise output.unsupported(ending[-1] if ending else output.dense[-1])
    if (
        ending
        and isinstance(clip := ending[0], Clip)
        and np.ptp(clip.low) == np.ptp(clip.high) == 0
    ):
        limits = [float(np.max(clip.low)), float(np.max(clip.high))]
        ending.pop(0)
    if ending:
        raise NeedsFlag(
            f"the log standard deviation passes through {operation(ending[0])} (at "
            f"{ending[0].name}), which is not supported; "
            "--deterministic gives the greedy action alone"
        )
    return LogStd(output.name, output.layers()[-1], limits)

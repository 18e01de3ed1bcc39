"""What the names in a PyTorch model suggest. That leads to a question, and never to a guess."""

import re
from collections.abc import Iterable
from typing import Literal

from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions, maybe_log_std

CRITIC = re.compile(r"(?i)critic|value|(^|[._])(vf?|val|qf)\d*([._]|$)")
TARGET = re.compile(r"(?i)target|(^|[._])targ([._]|$)")
LOG_STD = re.compile(r"(?i)log_?(std|sigma|scale)")
SPREAD = re.compile(r"(?i)(^|[._])(std|sigma)|log_?(std|sigma|var|scale)")
"""Any measure of a Gaussian's width, whether or not it is the log standard deviation."""

Outputs = Literal["Q-values", "continuous actions"]

HEAD_FLAGS = (
    "categorical", "alpha", "epsilon", "q_values", "log_std", "deterministic", "squash",
)  # fmt: skip
HEAD_CHOICES = (
    "--categorical for logits, --epsilon for Q-values, --deterministic for the action itself, "
    "or --squash for an action that is still to go through tanh"
)
# CleanRL's DQN calls its layers `network`.
_BY_LAYER: dict[Outputs, str] = {
    "Q-values": r"(?i)(^|[._])(qf?|q_?net\w*|q_?values?|dqn)\d*([._]|$)|^network\.\d+$",
    "continuous actions": r"(?i)(^|[._])(mu|means?|loc)\d*([._]|$)",
}
_BY_LABEL: dict[Outputs, str] = {
    "Q-values": r"(?i)dqn|q_?net|q_?learn|target_net",
    "continuous actions": r"(?i)ddpg|td3|(?<![a-z])sac(?![a-z])|continuous|actor_target",
}


def is_gsde(name: str, shape: tuple[int, ...]) -> bool:
    """Stable-Baselines3's state-dependent exploration has a log std for each hidden unit."""
    return name.endswith("log_std") and len(shape) == 2 and shape[0] > 1


def likely_outputs(last: str, labels: Iterable[str]) -> tuple[Outputs, str] | None:
    """With the name that suggests it: that of the `last` layer, or of the file or a part of it."""
    for name, patterns in ((last, _BY_LAYER), *((label, _BY_LABEL) for label in labels)):
        for outputs, pattern in patterns.items():
            if re.search(pattern, name):
                return outputs, name
    return None


def check_logits_are_meant(last: str, labels: Iterable[str], options: PolicyOptions) -> None:
    if not options.given(*HEAD_FLAGS) and (likely := likely_outputs(last, labels)):
        raise unknown_outputs(f"the name {likely[1]} suggests that the outputs are {likely[0]}")


def unknown_outputs(reason: str) -> NeedsFlag:
    return NeedsFlag(f"{reason}; add {HEAD_CHOICES}")


def unnamed_log_std(name: str, options: PolicyOptions) -> NeedsFlag:
    if not options.squash:
        return maybe_log_std(name)
    return NeedsFlag(
        f"{name} looks like a log standard deviation; add --log-std {name}, "
        "or --deterministic for the greedy action alone"
    )

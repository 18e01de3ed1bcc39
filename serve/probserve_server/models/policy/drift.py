"""Whether a policy still acts as it did: how sure it is, what it picks, and how often it clips."""

import numpy as np

from probserve_server.models.calls import Array
from probserve_server.models.drift import Amounts, DriftMonitor, Groups, Statistic
from probserve_server.models.policy.spec import CategoricalSpec, PolicySpec

_ROWS = Statistic("policy_rows", "Rows of Score, and draws of Sample.")
# A Gaussian's entropy can be below 0, and a total must not fall.
_ENTROPY = Statistic("policy_entropy_nats", "Their entropy is positive minus negative.", "sign")
_DRAWS = Statistic("policy_draws", "Draws of Sample.")
_ACTIONS = Statistic("policy_actions", "Draws by their action.", "action")
_CLIPPED = Statistic("policy_clipped_draws", "Draws that fell outside the action bounds.")


class PolicyDriftMonitor(DriftMonitor):
    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.declare(_ROWS)
        self.declare(_ENTROPY, ("positive", "negative"))
        self.declare(_DRAWS)
        self.watch_scores = self.deferred(_count_rows, "entropy")
        if isinstance(spec.head, CategoricalSpec):
            self._actions = Groups(np.ones(spec.actions))
            self.declare(_ACTIONS, self._actions.keys)
            self.watch_draws = self.deferred(self._count_actions, "entropy", "actions")
        elif spec.head.bounded:
            self.declare(_CLIPPED)
            self.watch_draws = self.deferred(_count_clipped, "entropy", "values", "actions")
        else:
            self.watch_draws = self.deferred(_count_draws, "entropy")

    def _count_actions(self, entropy: Array, actions: Array) -> Amounts:
        return _count_draws(entropy) | {_ACTIONS: self._actions.count(actions)}


def _count_rows(entropy: Array) -> Amounts:
    parts = [entropy.clip(min=0).sum(), -entropy.clip(max=0).sum()]
    return {_ROWS: len(entropy), _ENTROPY: parts}


def _count_draws(entropy: Array) -> Amounts:
    return _count_rows(entropy) | {_DRAWS: len(entropy)}


def _count_clipped(entropy: Array, values: Array, actions: Array) -> Amounts:
    return _count_draws(entropy) | {_CLIPPED: np.count_nonzero((values != actions).any(axis=1))}

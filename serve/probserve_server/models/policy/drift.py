"""Whether a policy still acts as it did: how sure it is, what it picks, and how it meets bounds."""

from collections.abc import Callable

import numpy as np

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.drift import Amounts, DriftMonitor, Groups, Statistic
from probserve_server.models.policy.heads.base import Head
from probserve_server.models.policy.heads.bounds import Bounds

_ROWS = Statistic("policy_rows", "Rows of Score, and draws of Sample.")
# A Gaussian's entropy can be below 0, and a total must not fall.
_ENTROPY = Statistic("policy_entropy_nats", "Their entropy is positive minus negative.", "sign")
_DRAWS = Statistic("policy_draws", "Draws of Sample.")
_ACTIONS = Statistic("policy_actions", "Draws by their action.", "action")
_CLIPPED = Statistic("policy_clipped_draws", "Draws that fell outside the action bounds.")
_SATURATED = Statistic("policy_saturated_draws", "Draws at the edge of the action bounds.")

_EDGE = 0.005
"""As a share of the way from one bound to the other."""


class PolicyDriftMonitor(DriftMonitor):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.declare(_ROWS)
        self._of_rows = "entropy" if "entropy" in head.facts else "log_prob"
        if self._of_rows == "entropy":
            self.declare(_ENTROPY, ("positive", "negative"))
        self.declare(_DRAWS)
        self.watch_scores = self.deferred(self._count_rows, self._of_rows)
        if head.counts:
            self.watch_draws = self._watch(self._action_counter(head), "actions")
        elif head.bounds and head.saturates:
            self.watch_draws = self._watch(self._saturation_counter(head.bounds), "actions")
        elif head.bounds:
            self.declare(_CLIPPED)
            self.watch_draws = self._watch(_count_clipped, "values", "actions")
        else:
            self.watch_draws = self._watch(dict)

    def _watch(self, count: Callable[..., Amounts], *names: str) -> Callable[[Outputs], None]:
        def count_draws(rows: Array, *arrays: Array) -> Amounts:
            return self._count_rows(rows) | {_DRAWS: len(rows)} | count(*arrays)

        return self.deferred(count_draws, self._of_rows, *names)

    def _count_rows(self, rows: Array) -> Amounts:
        if self._of_rows != "entropy":
            return {_ROWS: len(rows)}
        return {_ROWS: len(rows), _ENTROPY: [rows.clip(min=0).sum(), -rows.clip(max=0).sum()]}

    def _action_counter(self, head: Head) -> Callable[[Array], Amounts]:
        """An action of several parts counts once for each, as `part:choice`."""
        groups, starts = Groups(np.ones(sum(head.counts))), np.cumsum((0, *head.counts[:-1]))
        names = [f"{part}:{i}" for part, count in enumerate(head.counts) for i in range(count)]
        keys = [names[int(k)] if head.action.shape and k != "other" else k for k in groups.keys]
        self.declare(_ACTIONS, keys)
        return lambda actions: {_ACTIONS: groups.count((actions + starts).ravel())}

    def _saturation_counter(self, bounds: Bounds) -> Callable[[Array], Amounts]:
        self.declare(_SATURATED)
        margin = np.nan_to_num(_EDGE * 2 * bounds.radius, posinf=0)
        low, high = bounds.low + margin, bounds.high - margin
        return lambda x: {_SATURATED: np.count_nonzero(((x <= low) | (x >= high)).any(axis=1))}


def _count_clipped(values: Array, actions: Array) -> Amounts:
    return {_CLIPPED: np.count_nonzero((values != actions).any(axis=1))}

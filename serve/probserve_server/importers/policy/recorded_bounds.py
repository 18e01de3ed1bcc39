"""Action bounds that a file records, as the flags that would have given them."""

from dataclasses import replace

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.models.calls import Array


def with_bounds(options: PolicyOptions, low: Array, high: Array) -> PolicyOptions:
    """`low` and `high` are [actions]. A flag may repeat them, but not contradict them."""
    if not (low < high).all():
        raise FileError(f"it records the action bounds {low} and {high}, which leave no room")
    for side, given, bound in (
        ("low", options.action_low, low),
        ("high", options.action_high, high),
    ):
        if given and not (len(given) in (1, len(bound)) and np.allclose(given, bound, 1e-5, 1e-6)):
            listed = ",".join(f"{value:g}" for value in bound)
            raise FileError(f"--action-{side}: the file records {listed}; leave the flag out")
    return replace(options, action_low=low.tolist(), action_high=high.tolist())

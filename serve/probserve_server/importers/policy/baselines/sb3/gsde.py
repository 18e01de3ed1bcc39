"""Generalised state-dependent exploration: each hidden unit carries noise into each action."""

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.networks import Dense
from probserve_server.models.calls import Array

_EXPLN_EPSILON = 1e-6
_OWN_NETWORKS = ("sde_features_extractor", "actor.sde_features_extractor")


def read_log_std(saved: SavedPolicy, stored: Array, last: Dense) -> Array:
    """[last hidden, actions]. Without `full_std`, `stored` has one column for all actions."""
    # Version 1.3 began to ignore `sde_net_arch`. Before it, an empty one left no tensors.
    is_empty = saved.keywords.get("sde_net_arch") == [] and saved.is_older_than(1, 3)
    if is_empty or any(map(saved.state.has, _OWN_NETWORKS)):
        raise FileError("gSDE with a network of its own (sde_net_arch) is not supported")
    if saved.keywords.get("use_expln"):
        # The deviation is exp(x) up to 0, and grows as a logarithm from there.
        slowed = np.log1p(np.log1p(np.maximum(stored, 0.0, dtype=float) + _EXPLN_EPSILON))
        stored = np.where(stored > 0, slowed, stored)
    return np.broadcast_to(stored, last.kernel.shape)

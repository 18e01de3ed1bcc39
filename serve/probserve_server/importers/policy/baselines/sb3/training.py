"""What the last observations in a zip show of a VecNormalize, which the zip itself leaves out."""

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.agents import AgentData
from probserve_server.importers.policy.baselines.statistics import Training
from probserve_server.importers.sources.inert import Instance, short_name
from probserve_server.models.calls import Array

Observation = dict[str | None, Array]
"""By key, or under None if it is no mapping: [environments, ...]. Empty if it was not saved."""


def last_observation(data: AgentData, field: str) -> Observation:
    try:
        value = data.get(field)
    except FileError:
        return {}
    parts = value if isinstance(value, dict) else {None: value}
    return {key: part for key, part in parts.items() if isinstance(part, np.ndarray)}


def read_training(data: AgentData, space: Instance, is_off_policy: bool) -> Training:
    seen = last_observation(data, "_last_obs")
    original = last_observation(data, "_last_original_obs")
    # Only floats can have been normalised, and a replay buffer reshapes the codes of a Dict.
    if seen and not (seen := {key: x for key, x in seen.items() if x.dtype.kind == "f"}):
        return Training(False)
    if data.fields.get("_last_original_obs") is None:
        return Training(False if seen and "_last_original_obs" in data.fields else None)
    if not is_off_policy:
        return Training(True, original)
    return Training(_compare(original, seen, space), original, seen)


def _compare(original: Observation, seen: Observation, space: Instance) -> bool | None:
    """Whether an off-policy agent was normalised, if the pair shows it.

    Behind a VecNormalize, `original` is `seen` before it was normalised. Without one, it is the
    observation of the step before. So the two differ either way, but only in the first case can
    they differ in type or shape, or can `seen` alone lie outside the space.
    """
    if not seen or not seen.keys() <= original.keys():
        return None
    if all(np.array_equal(original[key], part) for key, part in seen.items()):
        return False
    spaces = space.attribute("spaces") if short_name(space) == "Dict" else {None: space}
    for key, part in seen.items():
        if (part.dtype, part.shape) != (original[key].dtype, original[key].shape):
            return True
        box = spaces.get(key)
        if box and _holds(box, original[key]) and not _holds(box, part):
            return True
    return None


def _holds(box: Instance, rows: Array) -> bool:
    if short_name(box) != "Box":
        return False
    low, high = box.attribute("low"), box.attribute("high")
    return rows.shape[1:] == low.shape and bool(((low <= rows) & (rows <= high)).all())

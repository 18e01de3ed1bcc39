"""HER up to version 1.0, whose wrapper joined a goal environment's mapping into one array."""

from probserve_server.importers.policy.baselines.spaces import changed
from probserve_server.models.calls import Array
from probserve_server.models.policy.encoders import specs
from probserve_server.models.policy.encoders.specs import InputSpec

_JOINED = ("observation", "desired_goal")


def split_goal(inputs: list[InputSpec], last: dict[str | None, Array]) -> list[InputSpec]:
    """The stored space is the joined one, but the `last` observation is still a mapping."""
    joined = inputs[0]
    if joined.key is not None or not last.keys() >= {*_JOINED}:
        return inputs
    if isinstance(joined, specs.MultiDiscreteSpec):
        counts = zip(_JOINED, joined.counts, strict=True)
        return [specs.DiscreteSpec(key=key, count=count) for key, count in counts]
    return [changed(joined, key=key, shape=last[key].shape[1:]) for key in _JOINED]

"""Gym's and Gymnasium's spaces, as the parts of an observation and the form of an action."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probserve_server.bundle import manifest
from probserve_server.errors import FileError
from probserve_server.importers.policy.heads import Bounds, action_bounds, can_stretch
from probserve_server.importers.sources.inert import Instance, short_name
from probserve_server.models.policy.encoders import specs
from probserve_server.models.policy.encoders.specs import InputSpec


@dataclass(frozen=True)
class Actions:
    kind: str
    """The name of the space's class."""
    shape: tuple[int, ...] = ()
    """Of a Box or a MultiBinary."""
    counts: tuple[int, ...] = ()
    """The choices in each part of a Discrete or a MultiDiscrete."""
    bounds: Bounds = field(default_factory=dict)

    @property
    def outputs(self) -> int:
        """How many numbers a network gives for one action."""
        return sum(self.counts) or math.prod(self.shape)

    def require(self, outputs: int, *kinds: str) -> None:
        """Refuses a network with that many outputs, for one of `kinds`, unless it suits."""
        if self.kind not in kinds:
            raise FileError(f"the network's head does not suit its {self.kind} action space")
        if outputs != self.outputs:
            raise FileError(
                f"the action space needs {self.outputs} outputs, but the network has {outputs}"
            )

    def finite_bounds(self) -> Bounds:
        if not can_stretch(self.bounds):
            raise FileError(
                "a tanh-squashed action with an infinite bound, or with equal bounds, "
                "is not supported"
            )
        return self.bounds


def read_actions(space: Instance) -> Actions:
    kind = short_name(space)
    if kind == "Box":
        low, high = space.attribute("low"), space.attribute("high")
        return Actions(kind, low.shape, bounds=action_bounds(low.ravel(), high.ravel()))
    if kind == "MultiBinary":
        return Actions(kind, _flags_shape(space))
    if kind in ("Discrete", "MultiDiscrete"):
        return Actions(kind, counts=_counts(space, "action"))
    raise FileError(f"a {kind} action space is not supported")


def read_inputs(space: Instance) -> list[InputSpec]:
    """A Dict's parts are in its stored order, which is the order that they were joined in."""
    if short_name(space) != "Dict":
        return [_part(space, None)]
    return [_part(inner, key) for key, inner in space.attribute("spaces").items()]


def changed(part: InputSpec, **fields: Any) -> InputSpec:
    return manifest.parse(type(part), part.model_dump() | fields, describe(part))


def describe(part: InputSpec) -> str:
    return "the observation" + ("" if part.key is None else f"'s {part.key!r}")


def _part(space: Instance, key: str | None) -> InputSpec:
    if (read := _PARTS.get(short_name(space))) is None:
        place = "" if key is None else f", as {key!r} in a Dict,"
        raise FileError(f"a {short_name(space)} observation space{place} is not supported")
    record, fields = read(space)
    part: InputSpec = manifest.parse(record, fields | {"key": key}, "the observation space")
    return part


def _box(space: Instance) -> tuple[type, dict[str, Any]]:
    """Stable-Baselines3 takes it for an image only if it is bytes on three axes, of full range."""
    low, high = space.attribute("low"), space.attribute("high")
    is_image = low.ndim == 3 and low.dtype == np.uint8 and not low.any() and (high == 255).all()
    return specs.ImageSpec if is_image else specs.BoxSpec, {"shape": low.shape or (1,)}


def _flags_shape(space: Instance) -> tuple[int, ...]:
    return tuple(np.ravel(space.attribute("n")).tolist())


def _counts(space: Instance, role: str) -> tuple[int, ...]:
    kind = short_name(space)
    counts = np.asarray(space.attribute("n" if kind == "Discrete" else "nvec"))
    # Stable-Baselines3 ignores the start, so its codes are not the environment's.
    if np.any(start := space.attributes.get("start", 0)):
        raise FileError(f"a {kind} {role} space that starts at {start} is not supported")
    if counts.ndim > 1:
        raise FileError(f"a {kind} {role} space of several axes is not supported")
    return tuple(counts.ravel().tolist())


_PARTS: dict[str, Callable[[Instance], tuple[Any, dict[str, Any]]]] = {
    "Box": _box,
    "Discrete": lambda space: (specs.DiscreteSpec, {"count": _counts(space, "observation")[0]}),
    "MultiBinary": lambda space: (specs.MultiBinarySpec, {"shape": _flags_shape(space)}),
    "MultiDiscrete": lambda s: (specs.MultiDiscreteSpec, {"counts": _counts(s, "observation")}),
}

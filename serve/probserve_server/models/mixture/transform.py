"""Steps that cannot be undone, from a complete row to the features that the factors describe.

Values have places: first the row's cells, and then each step's outputs in turn.
"""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.calls import Array
from probserve_server.models.mixture.maps import MAPS, Invertible

Places = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]
StepType = Invertible | Literal["clip", "project"]

_VALUE_FLOPS = 200


class Step(Record):
    type: StepType
    reads: Places
    outputs: Size

    @property
    def shape(self) -> tuple[int, int]:
        """Of its tensor, which has a column for each output."""
        if self.type == "project":
            return 1 + len(self.reads), self.outputs
        return 2 if self.type == "clip" else MAPS[self.type].parameters, self.outputs


class TransformSpec(Record):
    width: Size
    """The cells in a row."""
    steps: tuple[Step, ...]
    features: Places

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        count = self.width
        for step in self.steps:
            if max(step.reads) >= count:
                raise ValueError("a step reads a value that is not yet made")
            if step.type != "project" and step.outputs != len(step.reads):
                raise ValueError(f"{step.type} has one output for each value that it reads")
            count += step.outputs
        if max(self.features) >= count:
            raise ValueError("a feature is a value that no step makes")
        return self


class Transform:
    """Runs on the host."""

    def __init__(self, spec: TransformSpec, weight: Callable[..., Array]) -> None:
        """`weight` is as `Bundle.weight`."""
        self._steps = [
            (step.type, np.array(step.reads), weight(f"step.{index}", np.float64, *step.shape))
            for index, step in enumerate(spec.steps)
        ]
        self._features = np.array(spec.features)
        self.scratch = spec.width + sum(step.outputs for step in spec.steps)
        """The values of one row."""
        self.flops = _VALUE_FLOPS * self.scratch + sum(2 * t.size for *_, t in self._steps)

    def features(self, cells: Array) -> Array:
        """float64 [rows, features]. A cell outside a step's domain leaves a NaN in its row."""
        values, stop = np.empty((len(cells), self.scratch), order="F"), cells.shape[1]
        values[:, :stop] = cells
        with np.errstate(all="ignore"):
            for kind, reads, tensor in self._steps:
                start, stop = stop, stop + tensor.shape[1]
                made = _apply(kind, values[:, reads], tensor)
                # A later clip would hide an overflow.
                values[:, start:stop] = np.where(np.isinf(made), np.nan, made)
        return np.ascontiguousarray(values[:, self._features])


def _apply(kind: StepType, values: Array, tensor: Array) -> Array:
    if kind == "project":
        return values @ tensor[1:] - tensor[0]  # type: ignore[no-any-return]
    return values.clip(*tensor) if kind == "clip" else MAPS[kind].forward(values, *tensor)

"""What a value in an ONNX graph is, as a function of the observation."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probserve_server.importers.policy.folding import Function, Step
from probserve_server.importers.policy.networks import Dense
from probserve_server.models.calls import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """The observations after some steps, each of which keeps the rows apart."""

    steps: tuple[Step, ...]
    shape: tuple[int, ...]
    batch: int

    @property
    def width(self) -> int:
        return math.prod(self.shape) // self.batch

    @property
    def layers(self) -> list[Dense]:
        return [step for step in self.steps if isinstance(step, Dense)]

    def then(self, *steps: Step) -> Self:
        return replace(self, steps=(*self.steps, *steps))

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether the same numbers in that shape would still be these rows."""
        is_apart = 1 in (self.batch, self.width) or shape[:1] == (self.batch,)
        return is_apart and math.prod(shape) == math.prod(self.shape)

    def is_row_axis(self, axis: int) -> bool:
        """Whether this axis holds one whole row."""
        is_batch = len(self.shape) > 1 and axis % len(self.shape) == 0
        return not is_batch and self.shape[axis] == self.width

    def per_column(self, constant: Array) -> Array | None:
        """A constant as one number or [width], if it is the same for every row."""
        shape = np.broadcast_shapes(self.shape, constant.shape)
        if not self.fits(shape):
            return None
        rows = np.broadcast_to(constant, shape).reshape(self.batch, -1).astype(np.float64)
        if (rows != rows[0]).any():
            return None
        return np.asarray(rows[0, 0] if (rows == rows[0, 0]).all() else rows[0])


@dataclass(frozen=True, eq=False)
class Noise:
    """Standard normal draws, times `scale`."""

    shape: tuple[int, ...]
    scale: Array | Rows


@dataclass(frozen=True)
class Unknown:
    """What passed through an operation that cannot be reproduced."""

    cause: str
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Clip(Function):
    """Each limit is one number, or [width]."""

    low: Array | float = -np.inf
    high: Array | float = np.inf


@dataclass(frozen=True, eq=False)
class Draw(Function):
    """Adds Gaussian noise, with this standard deviation."""

    deviation: Array | Rows | float = 1.0


Value = Array | Rows | Noise | Unknown


def shared_steps(left: Rows, right: Rows) -> int:
    """How many of their first steps are the very same."""
    pairs = list(zip(left.steps, right.steps, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a is not b), len(pairs))

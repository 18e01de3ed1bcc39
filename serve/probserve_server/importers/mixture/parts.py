"""A mixture as its reader found it, whatever the format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probserve_server.models.calls import Array
from probserve_server.models.mixture.spec import Ability, FactorSpec, TypedColumn
from probserve_server.models.mixture.transform import TransformSpec

Factor = tuple[FactorSpec, dict[str, Array]]


class Dropped(NamedTuple):
    """A pipeline takes `width` columns, and the step `by` leaves only those `used`."""

    width: int
    used: tuple[int, ...]
    by: str


@dataclass(frozen=True)
class Parts:
    weights: Array
    factors: list[Factor]
    columns: list[str] | None = None
    """With the names of any that are dropped."""
    log_offsets: Array | None = None
    scaling: tuple[Array, Array] | None = None
    """Each column's shift and scale."""
    types: tuple[TypedColumn, ...] | None = None
    dropped: Dropped | None = None
    transform: TransformSpec | None = None
    steps: Sequence[Array] = ()
    """The tensors of the transform's steps."""
    lacks: dict[Ability, str] | None = None

    def tensors(self) -> dict[str, Array]:
        tensors = {"weights": self.weights}
        for index, (_, arrays) in enumerate(self.factors):
            tensors |= {f"factor.{index}.{name}": array for name, array in arrays.items()}
        if self.log_offsets is not None:
            tensors["log_offsets"] = self.log_offsets
        if self.scaling is not None:
            tensors["column.shift"], tensors["column.scale"] = self.scaling
        return tensors | {f"step.{index}": tensor for index, tensor in enumerate(self.steps)}

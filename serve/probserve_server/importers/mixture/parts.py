"""A mixture as its reader found it, whatever the format."""

from dataclasses import dataclass

from probserve_server.models.calls import Array
from probserve_server.models.mixture.spec import FactorSpec

Factor = tuple[FactorSpec, dict[str, Array]]


@dataclass(frozen=True)
class Parts:
    weights: Array
    factors: list[Factor]
    columns: list[str] | None = None
    log_offsets: Array | None = None
    scaling: tuple[Array, Array] | None = None
    """Each column's shift and scale."""

    def tensors(self) -> dict[str, Array]:
        tensors = {"weights": self.weights}
        for index, (_, arrays) in enumerate(self.factors):
            tensors |= {f"factor.{index}.{name}": array for name, array in arrays.items()}
        if self.log_offsets is not None:
            tensors["log_offsets"] = self.log_offsets
        if self.scaling is not None:
            tensors["column.shift"], tensors["column.scale"] = self.scaling
        return tensors

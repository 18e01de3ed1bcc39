"""One factor's two halves of an EM step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from probserve_server.compute.tensorflow import Tensor
from probserve_server.models.calls import Array

Parameters = dict[str, Array]
"""Named as a bundle's tensors are. The first axis of each is the component."""

Sums = dict[str, Tensor]
Collect = Callable[[Tensor], Sums]
"""From responsibilities [rows, components]: the sums over those rows that `update` needs."""


@dataclass(frozen=True)
class Update:
    parameters: Parameters
    flat: Array | int = 0
    """For each component, in how many directions it is held up by the floor."""


class FactorFit(ABC):
    """The work on rows is a TensorFlow graph. The rest is small, and runs on the host."""

    width: int

    @abstractmethod
    def shapes(self, components: int) -> dict[str, tuple[int, ...]]:
        """Of its parameters."""

    @abstractmethod
    def start(self, cells: Array, shares: Array) -> Parameters:
        """From some rows, and their assignment [rows, components] to clusters."""

    @abstractmethod
    def prepare(self, parameters: Parameters) -> Parameters:
        """What `expect` needs of the parameters."""

    @abstractmethod
    def expect(self, terms: Sums, cells: Tensor, gaps: int) -> tuple[Tensor, Collect]:
        """Log-densities [rows, components] of rows with up to `gaps` cells that are NaN."""

    @abstractmethod
    def update(self, parameters: Parameters, sums: Parameters, counts: Array) -> Update:
        """`counts` is each component's share of the rows, and is above 0."""

    @abstractmethod
    def freedom(self) -> int:
        """Free parameters in one component."""

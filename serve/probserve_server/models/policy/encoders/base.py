"""What a policy needs from each part of an observation: to read it, and to make features of it."""

from abc import ABC, abstractmethod

from probserve_server.compute.tensorflow import Tensor
from probserve_server.models import inputs
from probserve_server.models.base import RowShape
from probserve_server.models.calls import Array, Payload


class Encoder(ABC):
    """Made as `Encoder(part, place, layers)`, while the graph is being built.

    `place` is the part's number and a dot, for its tensors' names, or empty if there are no parts.
    All but `features` run on the host, and on any thread.
    """

    row: RowShape
    flops = 0
    """Floating-point operations per row, for one role."""

    def measure(self, payload: Payload | None) -> tuple[int, int]:
        """The rows that `read` would give and the bytes that it would allocate."""
        return inputs.measure("given", self._flat(payload), self.row.width)

    @abstractmethod
    def read(self, payload: Payload | None) -> Array:
        """The caller's rows, checked, in the type and shape that `features` takes."""

    def replayable(self, payload: Payload | None) -> Array:
        """The rows, each as a caller would send it."""
        rows = self.read(payload)
        return rows.reshape(len(rows), *self.row.shape) if self.row.shape else rows

    @abstractmethod
    def features(self, rows: Tensor, role: str) -> Tensor:
        """[rows, features], of any float type. `role` says whose weights: "actor" or "critic"."""

    def _flat(self, payload: Payload | None) -> Payload | None:
        return inputs.flattened("given", payload, self.row.shape) if self.row.shape else payload

"""What the continuous heads share: rows of numbers for actions, and bounds."""

from probserve_server.compute.tensorflow import Tensor
from probserve_server.models import inputs, results
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.heads.base import Head
from probserve_server.models.policy.heads.bounds import Bounds


class ContinuousHead(Head):
    def __init__(self, width: int, bounds: Bounds | None) -> None:
        self.action = results.reals(width)
        self.noise_width = width
        self.facts = {}
        self.bounds = bounds

    def read_actions(self, values: Payload | None) -> Array:
        return inputs.finite_matrix("values", values, self.action.shape[0])

    def bounded(self, values: Tensor) -> Tensor:
        return values if self.bounds is None or self.saturates else self.bounds.clip(values)

"""An accepted call on its way through a lane."""

from collections.abc import Callable
from dataclasses import dataclass

from probserve_server.errors import Failure
from probserve_server.models.base import Job
from probserve_server.models.calls import Call, Outputs

Outcome = Outputs | Failure


@dataclass(slots=True, eq=False)
class Ticket:
    """Times are from `time.monotonic`. The callbacks run on the event loop, and must not raise."""

    call: Call
    job: Job
    bytes: int
    arrived: float
    deadline: float
    on_outcome: Callable[[Outcome, int], None]
    """Called exactly once, with the outcome and a bound on its size in bytes."""
    on_progress: Callable[[Outputs], None] | None = None
    started: bool = False
    """Whether it has been counted."""
    _cancellations: int = 0

    @property
    def cancelled(self) -> bool:
        return self._cancellations >= self.call.count

    def cancel(self) -> None:
        """Gives up one of its calls. Once all are, the lane drops it before its next step."""
        self._cancellations += 1

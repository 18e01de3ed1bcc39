"""An accepted call on its way through a lane."""

from collections.abc import Callable
from dataclasses import dataclass

from probserve_server.errors import Failure
from probserve_server.models.base import Job
from probserve_server.models.calls import Outputs

Outcome = Outputs | Failure


@dataclass(slots=True, eq=False)
class Ticket:
    """Times are from `time.monotonic`. The callbacks run on the event loop, and must not raise."""

    method: str
    job: Job
    bytes: int
    arrived: float
    deadline: float
    on_outcome: Callable[[Outcome, int], None]
    """Called exactly once, with the outcome and a bound on its size in bytes."""
    on_progress: Callable[[Outputs], None] | None = None
    started: bool = False
    cancelled: bool = False
    """Set by the caller's side. The lane then drops the call before its next step."""

"""Everything that watches calls, and what it is told about each."""

from collections.abc import Callable
from dataclasses import dataclass, field

from probserve_server.compute.counter import RequestCounter
from probserve_server.errors import Failure
from probserve_server.models.base import Model
from probserve_server.models.calls import Call, Outputs
from probserve_server.telemetry.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Finished:
    """An accepted call, or a stack of them, that has just ended after `seconds`."""

    name: str
    version: int
    model: Model
    call: Call
    outcome: Outputs | Failure
    rows: int
    seconds: float


@dataclass(frozen=True)
class Instruments:
    counter: RequestCounter
    metrics: Metrics
    recorders: list[Callable[[Finished], None]] = field(default_factory=list)
    """The optional ones. They run on the event loop, so they must not wait."""

    def record_usage(self, finished: Finished) -> None:
        """The ledger by caller. Names come from the tokens file, so callers cannot add series."""
        if not isinstance(finished.outcome, Failure):
            caller = finished.call.origin.caller
            self.metrics.caller_calls.labels(caller).inc(finished.call.count)
            self.metrics.caller_rows.labels(caller).inc(finished.rows)

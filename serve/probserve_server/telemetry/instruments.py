"""Everything that watches calls, and what it is told about each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from probserve_server.compute.counter import RequestCounter
from probserve_server.errors import Failure, as_failure
from probserve_server.models.base import Model
from probserve_server.models.calls import Call, Outputs
from probserve_server.telemetry.metrics import CallSeries, Metrics


class Origin(NamedTuple):
    """Who sent a call. Either field may be empty."""

    caller: str = ""
    """The name of the caller's token."""
    traceparent: str = ""
    """The W3C trace context."""


ANONYMOUS = Origin()


class Finished(NamedTuple):
    """An accepted call, or some that were merged into `call`, just ended after `seconds`."""

    name: str
    version: int
    model: Model
    call: Call
    outcome: Outputs | Failure
    origins: Mapping[Origin, int]
    """How many of the calls each sent."""
    rows_each: int
    """The rows or tokens in each of them."""
    seconds: float

    @property
    def rows(self) -> int:
        return self.rows_each * sum(self.origins.values())


class BufferedRecorder(Protocol):
    """A recorder whose records leave on a thread of its own."""

    def record(self, finished: Finished) -> None:
        """Runs on the event loop."""

    def flush(self) -> None:
        """Blocks until what it holds has left or failed, however long that takes."""

    def close(self) -> None:
        """Gives up on the rest, and logs how many records were lost since the start."""


@dataclass(frozen=True)
class Instruments:
    counter: RequestCounter
    metrics: Metrics
    recorders: list[Callable[[Finished], None]] = field(default_factory=list)
    """The optional ones. They run on the event loop, so they must not wait."""

    def series(self, model: str, method: str, unit: str) -> CallSeries:
        return CallSeries(self.metrics, model, method, unit, self.counter.register(model, method))

    def record(self, finished: Finished) -> None:
        for record in self.recorders:
            try:
                record(finished)
            except Exception as error:  # A recorder's bug must not cost a caller its answer.
                as_failure(error)

    def record_usage(self, finished: Finished) -> None:
        """The ledger by caller. Names come from the tokens file, so callers cannot add series."""
        if not isinstance(finished.outcome, Failure):
            for origin, calls in finished.origins.items():
                self.metrics.caller_calls.labels(origin.caller).value += calls
                self.metrics.caller_rows.labels(origin.caller).value += calls * finished.rows_each

"""The way in for every call, whatever its transport: find a version, validate, admit."""

from collections.abc import Callable
from time import monotonic

from probserve_server.errors import (
    Failure,
    InvalidInput,
    Unavailable,
    Unsupported,
    as_failure,
)
from probserve_server.limits import Limits
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Call, Outputs
from probserve_server.runtime.catalog import Catalog
from probserve_server.runtime.lane import Lane
from probserve_server.runtime.ticket import Outcome, Ticket
from probserve_server.telemetry.metrics import UNKNOWN_MODEL, Metrics

_ENVELOPE_BYTES = 512  # An answer's field tags, shapes and version, and its reply's id.


class Dispatcher:
    def __init__(self, catalog: Catalog, limits: Limits, metrics: Metrics) -> None:
        self.accepting = True
        self._catalog = catalog
        self._limits = limits
        self._metrics = metrics
        for method in (SCORE, SAMPLE, RESPONSIBILITIES):
            metrics.expect_errors(UNKNOWN_MODEL, method)

    def submit(
        self,
        call: Call,
        deadline: float,
        on_outcome: Callable[[Outcome, int], None],
        on_progress: Callable[[Outputs], None] | None = None,
    ) -> Ticket:
        """`deadline` is by `time.monotonic`. If this raises, hand the exception to `refusal`."""
        now = monotonic()
        if not self.accepting:
            raise Unavailable("the server is shutting down")
        self._limits.check_message("the request holds", call.size)
        lane = self._catalog.lane(call.model)
        options = lane.model.options.get(call.method)
        if options is None or not options.issuperset(call.options) or call.stream:
            _check_method(lane, call)
        job = lane.model.prepare(call, self._limits)
        answer_bytes = job.answer_bytes + _ENVELOPE_BYTES
        self._limits.check_message("the answer could take", answer_bytes)
        ticket = Ticket(
            call,
            job,
            call.size + answer_bytes,
            now,
            deadline,
            on_outcome,
            on_progress,
        )
        lane.submit(ticket)
        return ticket

    def refusal(self, reference: str, method: str, error: Exception, calls: int = 1) -> Failure:
        """Counts a call that was not accepted, and returns what to tell its caller."""
        failure = as_failure(error)
        name = reference.partition(":")[0]
        self._metrics.count_error(
            name if name in self._catalog.entries else UNKNOWN_MODEL, method, failure.code, calls
        )
        return failure


def _check_method(lane: Lane, call: Call) -> None:
    model = lane.model
    if call.method not in model.options:
        raise Unsupported(
            f"model {lane.name!r} has no method {call.method}; it has {' and '.join(model.options)}"
        )
    if call.stream and not model.streams:
        raise Unsupported(f"model {lane.name!r} cannot stream its samples; use Sample")
    allowed = model.options[call.method]
    for option in call.options:
        if option not in allowed:
            raise InvalidInput(
                f"{option}: model {lane.name!r} has no such option for {call.method}; "
                f"it takes {', '.join(sorted(allowed)) or 'none'}"
            )

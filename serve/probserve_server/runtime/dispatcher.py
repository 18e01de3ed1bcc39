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
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Call, Outputs, TableRows
from probserve_server.models.table.model import FeatureTable
from probserve_server.runtime.catalog import Catalog
from probserve_server.runtime.lane import Lane
from probserve_server.runtime.ticket import Outcome, Ticket
from probserve_server.telemetry.metrics import UNKNOWN_MODEL, Metrics

_ENVELOPE_BYTES = 768  # An answer's field tags, shapes and versions, and its reply's id.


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
        if call.table_rows:
            versions = self._fill_from_tables(call, call.table_rows)
            on_outcome = _adding(versions, on_outcome)
            on_progress = on_progress and _adding(versions, on_progress)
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

    def _fill_from_tables(self, call: Call, named: dict[str, TableRows]) -> Outputs:
        """Copies the rows into the call, so that no table need outlive it. Returns the versions."""
        versions = {}
        for field, wanted in named.items():
            try:
                lane = self._catalog.lane(wanted.table)
            except Failure as failure:
                raise type(failure)(f"{field}: the table cannot be read: {failure}") from None
            if not isinstance(lane.model, FeatureTable):
                raise InvalidInput(f"{field}: {lane.name!r} is a model; expected a feature table")
            rows, size = lane.model.read(field, wanted, self._limits)
            setattr(call, field, rows)
            call.size += size
            versions[f"{field}_table"] = f"{lane.name}:{lane.version}"
        return versions


def _adding(results: Outputs, deliver: Callable[..., None]) -> Callable[..., None]:
    def deliver_with_results(outcome: Outcome, *rest: object) -> None:
        deliver(outcome if isinstance(outcome, Failure) else outcome | results, *rest)

    return deliver_with_results


def _check_method(lane: Lane, call: Call) -> None:
    model = lane.model
    if isinstance(model, FeatureTable):
        raise Unsupported(f"{lane.name!r} is a feature table; name its rows in a call to a model")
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

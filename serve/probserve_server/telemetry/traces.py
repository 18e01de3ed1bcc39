"""An OpenTelemetry span for each accepted call, exported over OTLP/HTTP from a bounded queue."""

import logging
import os
import time
from collections.abc import Sequence

from probserve_server.errors import Failure, SetupError
from probserve_server.telemetry.instruments import Finished
from probserve_server.telemetry.metrics import Metrics
from probserve_server.telemetry.series import Total

try:
    from opentelemetry import propagate, trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
except ImportError:
    raise SetupError("--otlp-endpoint needs the `traces` extra: pip install '.[traces]'") from None

_log = logging.getLogger(__name__)


class _CountingExporter(OTLPSpanExporter):
    """The SDK runs one export at a time."""

    def __init__(self, url: str, exported: Total) -> None:
        super().__init__(url, timeout=2)
        self._exported = exported

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self._exported.value += len(spans)
        return result


class Traces:
    """The standard `OTEL_*` variables set the sampler, headers and resource."""

    def __init__(self, endpoint: str, metrics: Metrics) -> None:
        self._made, self._exported = metrics.spans.labels(), metrics.exported_spans.labels()
        url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        resource = Resource.create(
            {"service.name": os.environ.get("OTEL_SERVICE_NAME", "probserve")}
        )
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(
            BatchSpanProcessor(_CountingExporter(url, self._exported))
        )
        self._tracer = self._provider.get_tracer("probserve")

    def record(self, finished: Finished) -> None:
        """Spans are made after the call, so that nothing need follow it through a batch."""
        now = time.time_ns()
        for origin, calls in finished.origins.items():
            span = self._tracer.start_span(
                f"{finished.call.method} {finished.name}",
                propagate.extract({"traceparent": origin.traceparent}),
                trace.SpanKind.SERVER,
                {
                    "probserve.model": finished.name,
                    "probserve.version": finished.version,
                    "probserve.calls": calls,
                    "probserve.rows": calls * finished.rows_each,
                },
                start_time=now - int(finished.seconds * 1e9),
            )
            if isinstance(finished.outcome, Failure):
                span.set_status(trace.StatusCode.ERROR, finished.outcome.code)
            span.end(now)
            self._made.value += span.get_span_context().trace_flags.sampled

    def flush(self) -> None:
        self._provider.force_flush()

    def close(self) -> None:
        if lost := self._made.value - self._exported.value:
            message = (
                f"{lost:,} of {self._made.value:,} spans were lost: the collector did not take them"
            )
            _log.error(message, extra={"lost_spans": lost})

"""An OpenTelemetry span for each accepted call, exported over OTLP/HTTP from a bounded queue."""

import os
import time

from probserve_server.errors import Failure, SetupError
from probserve_server.telemetry.instruments import Finished

try:
    from opentelemetry import propagate, trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
except ImportError:
    raise SetupError("--otlp-endpoint needs the `traces` extra: pip install '.[traces]'") from None


class Traces:
    """The standard `OTEL_*` variables set the sampler, headers and resource."""

    def __init__(self, endpoint: str) -> None:
        url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        resource = Resource.create(
            {"service.name": os.environ.get("OTEL_SERVICE_NAME", "probserve")}
        )
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=2)))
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

    def close(self) -> None:
        self._provider.shutdown()

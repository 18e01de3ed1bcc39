"""The `grpc_server_*` series, named and labelled as go-grpc-middleware has them."""

from prometheus_client import CollectorRegistry

from probserve_server.telemetry.series import Counter, Histogram

SECONDS = (
    *(0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)

CODES = (
    *("OK", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound"),
    *("AlreadyExists", "PermissionDenied", "ResourceExhausted", "FailedPrecondition", "Aborted"),
    *("OutOfRange", "Unimplemented", "Internal", "Unavailable", "DataLoss", "Unauthenticated"),
)
"""Go's spelling of each status; a status's number is its place here."""


class GrpcMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ("grpc_type", "grpc_service", "grpc_method")

        def counter(name: str, meaning: str, *more: str) -> Counter:
            return Counter(f"grpc_server_{name}", meaning, (*labels, *more), registry)

        self.started = counter("started", "RPCs begun.")
        self.handled = counter("handled", "RPCs ended, with any outcome.", "grpc_code")
        self.received = counter("msg_received", "Messages received.")
        self.sent = counter("msg_sent", "Messages sent.")
        self.seconds = Histogram(
            "grpc_server_handling_seconds",
            "Time from an RPC's start to its end.",
            labels,
            SECONDS,
            registry,
        )


class RpcSeries:
    """One RPC's series. All start at zero, so that the first error shows in `rate()`."""

    def __init__(self, metrics: GrpcMetrics, rpc_type: str, service: str, method: str) -> None:
        labels = (rpc_type, service, method)
        self.started = metrics.started.labels(*labels)
        self.received = metrics.received.labels(*labels)
        self.sent = metrics.sent.labels(*labels)
        self.seconds = metrics.seconds.labels(*labels)
        self.handled = {code: metrics.handled.labels(*labels, code) for code in CODES}

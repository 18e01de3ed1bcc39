"""Connection settings, and the gRPC channel that they describe."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from probserve._errors import invalid

DEFAULT_ADDRESS = "localhost:50051"
MAX_MESSAGE_BYTES = 64 << 20
_HEADER_BYTES = 1 << 16

Metadata = tuple[tuple[str, str], ...]

# Round robin spreads calls over every address of the target, and the health check takes a
# replica out of that rotation as soon as it starts to shut down. It does not ask for readiness:
# a server that is not ready must still be able to say why.
_SERVICE_CONFIG = json.dumps(
    {
        "loadBalancingConfig": [{"round_robin": {}}],
        "healthCheckConfig": {"serviceName": "accepting"},
    }
)


@dataclass(frozen=True)
class Tls:
    """PEM files for TLS. `cert` and `key` identify the client to a server that asks."""

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None
    server_name: str | None = None
    """The name on the server's certificate, where it differs from the address."""


def open_channel(api: Any, address: str, tls: Tls | bool, max_message_bytes: int) -> Any:
    """A channel from `api`, which is `grpc` or `grpc.aio`."""
    options: list[tuple[str, Any]] = [
        ("grpc.service_config", _SERVICE_CONFIG),
        ("grpc.max_send_message_length", max_message_bytes),
        ("grpc.max_receive_message_length", max_message_bytes),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
        # A silent server is pinged. The first release ends a connection that pings more often
        # than every 10 s. A busy server answers pings, however long its calls wait.
        ("grpc.keepalive_time_ms", 10_100),
        # gRPC does not enforce `keepalive_timeout_ms`. This one also times the pings that it sends
        # during a transfer, whose answers wait behind the data: for over 5 s at 1 Mbit/s.
        ("grpc.http2.ping_timeout_ms", 10_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.use_local_subchannel_pool", 1),
        # With no retry policy, gRPC sends again only what the server never saw, such as a call
        # that was starting as its connection aged out. It must still hold the request by then.
        ("grpc.enable_retries", 1),
        ("grpc.per_rpc_retry_buffer_size", min(max_message_bytes + _HEADER_BYTES, 2**31 - 1)),
    ]
    if not tls:
        return api.insecure_channel(address, options)
    files = Tls() if tls is True else tls
    if bool(files.cert) != bool(files.key):
        raise invalid("tls: a client's certificate and its key go together", "tls")
    if files.server_name:
        options.append(("grpc.ssl_target_name_override", files.server_name))
    pems = (Path(path).read_bytes() if path else None for path in (files.ca, files.key, files.cert))
    return api.secure_channel(address, grpc.ssl_channel_credentials(*pems), options)


def metadata(token: str | None) -> Metadata:
    token = (token or "").strip()  # One that was read from a file ends in a newline.
    if not (token.isascii() and token.isprintable()):
        raise invalid("token: expected printable ASCII", "token")
    return (("authorization", f"Bearer {token}"),) if token else ()

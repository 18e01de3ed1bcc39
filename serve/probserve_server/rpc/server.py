"""The gRPC server: its services, its port, and its orderly end."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from probserve.v1 import inference_pb2
from probserve_server.errors import SetupError
from probserve_server.limits import Limits
from probserve_server.rpc.handlers import Handlers, Send
from probserve_server.rpc.inference import InferenceServicer
from probserve_server.rpc.open_inference import servicer as open_inference
from probserve_server.rpc.tokens import Tokens
from probserve_server.telemetry.grpc_metrics import GrpcMetrics

_INFERENCE = inference_pb2.DESCRIPTOR.services_by_name["InferenceService"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]
_ACCEPTING = "accepting"  # The health name that clients balance by. Good until the drain.

# gRPC would cancel calls that wait for Python, beyond a thousand of them or after 30 seconds.
# Admission control and the callers' deadlines are to decide.
_PENDING_RPCS = 1 << 20
_PENDING_SECONDS = 3600
# gRPC ends a whole stream over one large message, without naming a flag. So the limit is checked
# call by call, and gRPC's own is higher: enough for any message of packed calls.
_PACKING_BYTES = 2 << 20
_CLOSING_SECONDS = 1.0
_DELIVERY_SECONDS = 0.2


@dataclass(frozen=True)
class Edge:
    """How connections are treated."""

    credentials: grpc.ServerCredentials | None
    tokens: Tokens | None
    traced: bool
    max_connection_age: float


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """gRPC reports it as an error when a caller goes away while its answer is being sent."""
    return not record.getMessage().startswith("ExecuteBatchError raised in core")


logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)


class _ReflectionServicer:
    def __init__(self) -> None:
        services = (_INFERENCE, open_inference.SERVICE, _REFLECTION)
        names = [health.SERVICE_NAME, *(service.full_name for service in services)]
        self._servicer = reflection.aio.ReflectionServicer(names)

    async def ServerReflectionInfo(
        self, requests: AsyncIterator[Any], context: Any, send: Send
    ) -> None:
        async for response in self._servicer.ServerReflectionInfo(requests, context):
            await send(response)


class RpcServer:
    def __init__(
        self, servicer: InferenceServicer, limits: Limits, metrics: GrpcMetrics, edge: Edge
    ) -> None:
        self._servicer = servicer
        self._credentials = edge.credentials
        self._server = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", limits.max_message_bytes + _PACKING_BYTES),
                ("grpc.max_send_message_length", limits.max_message_bytes),
                ("grpc.server.max_pending_requests", _PENDING_RPCS),
                ("grpc.server.max_pending_requests_hard_limit", _PENDING_RPCS),
                ("grpc.server_max_unrequested_time_in_server", _PENDING_SECONDS),
                ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
                # Reconnecting makes a client look its target up again, and find new replicas.
                ("grpc.max_connection_age_ms", int(1000 * edge.max_connection_age)),
                # Otherwise a second server on the port would silently take half of the calls.
                ("grpc.so_reuseport", 0),
            ]
        )
        self._handlers = Handlers(self._server, metrics, edge.tokens, edge.traced)
        self._handlers.add(_INFERENCE, servicer)
        self._open_inference = open_inference.OpenInferenceServicer(servicer)
        self._handlers.add(open_inference.SERVICE, self._open_inference, open_inference.PROBES)
        self._handlers.add(_REFLECTION, _ReflectionServicer())
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)

    async def start(self, host: str, port: int) -> int:
        """Listens, as not ready, and returns the port."""
        try:
            if self._credentials is None:
                port = self._server.add_insecure_port(address(host, port))
            else:
                port = self._server.add_secure_port(address(host, port), self._credentials)
        except RuntimeError:
            raise SetupError(
                f"cannot listen on {host} port {port}; choose another with --port or --host"
            ) from None
        await self._set_health(_ACCEPTING, True)
        await self.set_ready(False)
        await self._server.start()
        return port

    async def set_ready(self, ready: bool) -> None:
        self._open_inference.ready = ready
        for name in ("", _INFERENCE.full_name, open_inference.SERVICE.full_name):
            await self._set_health(name, ready)

    async def drain(self, timeout: float) -> bool:
        """Moves clients away, and gives accepted calls `timeout` seconds. True if all ended.

        The process should then just exit. gRPC's own `stop` answers CANCELLED to the calls that
        it has not yet handed over, while a closed socket tells them UNAVAILABLE, which is retried.
        """
        deadline = time.monotonic() + timeout
        await self._set_health(_ACCEPTING, False)
        servicer = self._servicer
        servicer.closing = True
        for stream in servicer.streams:
            stream.outbox.announce_closing()
        await _until(
            lambda: not servicer.streams, min(deadline, time.monotonic() + _CLOSING_SECONDS)
        )
        servicer.dispatcher.accepting = False
        for stream in (streams := set(servicer.streams)):
            stream.close()

        def drained() -> bool:
            return not servicer.unfinished and streams.isdisjoint(servicer.streams)

        await _until(drained, deadline)
        await asyncio.sleep(_DELIVERY_SECONDS)
        return drained()

    async def _set_health(self, name: str, good: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        await self._health.set(name, statuses.SERVING if good else statuses.NOT_SERVING)


def address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


async def _until(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.005)

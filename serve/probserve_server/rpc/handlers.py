"""What every RPC has around it: its token, parsing, metrics, and failures as statuses.

A servicer's method has one of three forms, by the shape of its RPC:

    async def Unary(request, context) -> response
    async def ServerStream(request, context, send) -> None
    async def Bidirectional(requests, context, send) -> None
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from contextvars import ContextVar
from time import monotonic
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError

from probserve_server.errors import InvalidInput, as_failure
from probserve_server.models.calls import ANONYMOUS, Origin
from probserve_server.rpc import statuses
from probserve_server.rpc.tokens import Tokens
from probserve_server.telemetry.grpc_metrics import GrpcMetrics, RpcSeries

Send = Callable[[Any], Awaitable[None]]

origin = ContextVar("origin", default=ANONYMOUS)
"""Who sent the RPC that the current task is serving."""

# A client cancels when its own clock says that the deadline has come, just before ours does.
_DEADLINE_SLACK = 0.02


class Handlers:
    """Adds services to a server. With `tokens`, each of their RPCs needs one."""

    def __init__(
        self, server: grpc.aio.Server, metrics: GrpcMetrics, tokens: Tokens | None, traced: bool
    ) -> None:
        self._tokens = tokens
        self._reads_metadata = traced or tokens is not None
        self._server = server
        self._metrics = metrics

    def add(
        self, service: ServiceDescriptor, servicer: object, public: Container[str] = ()
    ) -> None:
        """The methods named in `public` need no token."""
        handlers = {
            method.name: self._handler(service, method, servicer, method.name in public)
            for method in service.methods
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )

    def _handler(
        self, service: ServiceDescriptor, method: MethodDescriptor, servicer: object, public: bool
    ) -> Any:
        shape, make, run = _form(method)
        series = RpcSeries(self._metrics, shape, service.full_name, method.name)
        rpc = _Rpc(
            method, getattr(servicer, method.name), series, self._origin if self._tokens else None
        )

        reads_metadata = self._reads_metadata and not public

        async def handle(data: Any, context: Any) -> bytes | None:
            started, code = monotonic(), "OK"
            series.started.inc()
            try:
                if reads_metadata:
                    origin.set(self._origin(context))
                return await run(rpc, data, context)
            except (asyncio.CancelledError, grpc.aio.BaseError):
                code = "DeadlineExceeded" if deadline_passed(context) else "Canceled"
                raise
            except Exception as error:
                failure = as_failure(error)
                code = failure.code
                context.set_code(statuses.status(failure))
                context.set_details(statuses.message(failure))
                return None
            finally:
                series.handled[code].inc()
                series.seconds.observe(monotonic() - started)

        return make(handle)

    def _origin(self, context: Any) -> Origin:
        metadata = dict(context.invocation_metadata() or ())
        caller = self._tokens.caller(metadata.get("authorization", "")) if self._tokens else ""
        return Origin(caller, metadata.get("traceparent", ""))


def deadline_passed(context: Any) -> bool:
    remaining = context.time_remaining()
    return remaining is not None and remaining < _DEADLINE_SLACK


class _Rpc:
    """One RPC, from bytes to bytes. gRPC's own parsing would report bad bytes as our fault."""

    def __init__(
        self,
        method: MethodDescriptor,
        serve: Any,
        series: RpcSeries,
        authenticate: Callable[[Any], object] | None,
    ) -> None:
        self._authenticate = authenticate
        self._request_type = message_factory.GetMessageClass(method.input_type)
        self._serve = serve
        self._series = series

    async def unary(self, data: Any, context: Any) -> bytes | None:
        return self._serialize(await self._serve(self._parse(data), context))

    async def server_stream(self, data: Any, context: Any) -> bytes | None:
        await self._serve(self._parse(data), context, self._sender(context))
        return None

    async def bidirectional(self, data: Any, context: Any) -> bytes | None:
        await self._serve(self._requests(context), context, self._sender(context))
        return None

    async def _requests(self, context: Any) -> AsyncIterator[Any]:
        while isinstance(data := await context.read(), bytes):
            if self._authenticate:  # A token can be revoked while its stream is open.
                self._authenticate(context)
            yield self._parse(data)

    def _sender(self, context: Any) -> Send:
        return lambda response: context.write(self._serialize(response))

    def _parse(self, data: bytes) -> Any:
        self._series.received.inc()
        try:
            return self._request_type.FromString(data)
        except DecodeError:
            raise InvalidInput(
                f"the request is not a valid {self._request_type.__name__}"
            ) from None

    def _serialize(self, response: Any) -> bytes:
        self._series.sent.inc()
        return response.SerializeToString()  # type: ignore[no-any-return]


def _form(method: MethodDescriptor) -> tuple[str, Any, Callable[..., Awaitable[bytes | None]]]:
    """Its `grpc_type`, gRPC's maker of its handler, and how to run it."""
    if method.client_streaming:
        return "bidi_stream", grpc.stream_stream_rpc_method_handler, _Rpc.bidirectional
    if method.server_streaming:
        return "server_stream", grpc.unary_stream_rpc_method_handler, _Rpc.server_stream
    return "unary", grpc.unary_unary_rpc_method_handler, _Rpc.unary

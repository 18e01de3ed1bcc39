"""One client's connection: its share of the memory, and its time limits."""

import asyncio
import logging
from http import HTTPStatus
from time import monotonic
from typing import TYPE_CHECKING, Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from probserve_server.engine.memory import Account
from probserve_server.errors import Expired, Failure, InvalidInput
from probserve_server.transport.codecs.json.writing import dumps
from probserve_server.transport.http import errors
from probserve_server.transport.ingress import PROGRESS_BYTES

if TYPE_CHECKING:
    from probserve_server.transport.http.exchange import Exchange
    from probserve_server.transport.http.server import HttpServer

_log = logging.getLogger(__name__)

FREE_BYTES = 16 << 10
"""So much of a request is read without being charged."""
_READ_BYTES = 64 << 10
_HEAD_BYTES = 64 << 10
# Headers that came whole, with some of their body, take a few turns of the loop to be handed over.
_HANDOVER_CHECKS = 3
# A proxy fails the request that it sends as we close, and some keep a connection for ten minutes.
_IDLE_SECONDS = 620


class HttpConnection(web.RequestHandler):
    """aiohttp speaks the protocol, and hands over one request at a time."""

    def __init__(self, server: "HttpServer") -> None:
        super().__init__(
            server.dispatcher,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            read_bufsize=_READ_BYTES,
            keepalive_timeout=_IDLE_SECONDS,
            lingering_time=server.ingress.stall_timeout,
        )
        self.server = server
        self.ingress = server.ingress
        self.account = Account(server.engine.admission.memory)
        self._buffers = Account(self.ingress.buffers)
        self.retires = monotonic() + self.ingress.connection_lifetime()
        self.exchange: Exchange | None = None
        self.is_discarding = False
        """Whether all that still comes is dropped. Closing at once could lose the refusal."""
        self.sent = 0
        self._received = 0
        self._answered = -1
        """What had been received when the last exchange ended."""
        self._transfer: tuple[int, float] | None = None
        """While it waits for its caller: the progress, and when that last rose enough."""
        self._oversized_checks = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert self.transport
        self._socket = self.transport  # aiohttp forgets it while it still has bytes to send.
        self.server.connections.add(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.server.connections.discard(self)
        self.release_buffers()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """What a client sends before its body has room is charged to the transports' buffers."""
        if self.is_discarding:
            return
        free = max(0, self._answered + FREE_BYTES - self._received)
        self._received += len(data)
        is_asked_for = self.exchange and self.exchange.is_receiving
        if len(data) > free and not is_asked_for and not self._buffers.take(len(data)):
            data, self.is_discarding = data[:free], True
        super().data_received(data)

    def release_buffers(self) -> None:
        self._buffers.release(self._buffers.held)

    def end_exchange(self) -> None:
        self.exchange, self._answered = None, self._received
        self._transfer, self._oversized_checks = None, 0
        if self._buffers.held:
            self.release_buffers()

    @property
    def is_sending(self) -> bool:
        return bool(self.exchange or self._socket.get_write_buffer_size())

    def drop(self) -> None:
        """Closes at once, so that the client cannot take a part of an answer for the whole."""
        self._socket.abort()

    def check_clocks(self, now: float) -> None:
        exchange, unsent = self.exchange, self._socket.get_write_buffer_size()
        if exchange and now >= exchange.deadline:
            exchange.abort(Expired())
        elif unsent:
            if self._has_stalled(self.sent - unsent, now):
                self.ingress.stalled(reading=True)
                self.drop()
        elif exchange and exchange.is_receiving:
            if self._messages and not exchange.request.content.is_eof():
                # aiohttp queues a fault in the body as the next request, and lets this one wait.
                exchange.abort(InvalidInput("the request's body is not valid HTTP/1.1"))
            elif self._has_stalled(self._received, now):
                exchange.abort(self.ingress.stalled(reading=False))
        elif not exchange and self._received > self._answered:
            self._check_head(now)
        else:
            self._transfer = None

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Bytes that are not HTTP. They may hold a token, so they are not logged or sent back."""
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        failure = InvalidInput(
            "the request is not valid HTTP/1.1, or has over 128 headers or a line of over 8 kB"
        )
        self.server.count("unknown", status)
        response = web.Response(
            body=dumps(errors.document(failure)), status=status, content_type="application/json"
        )
        response.force_close()
        return response

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """A body that turns out malformed while it is discarded is no fault of the server's."""
        if not isinstance(kw.get("exc_info"), web.RequestPayloadError | HttpProcessingError):
            _log.error(*args, **kw)

    def _has_stalled(self, progress: int, now: float) -> bool:
        # A different kind of progress shows as a jump in either direction.
        if self._transfer is None or abs(progress - self._transfer[0]) >= PROGRESS_BYTES:
            self._transfer = (progress, now)
        return now - self._transfer[1] >= self.ingress.stall_timeout

    def _check_head(self, now: float) -> None:
        """For a connection that is new, or has sent a part of a request's headers."""
        self._oversized_checks += self._received - self._answered > _HEAD_BYTES
        if self._oversized_checks > _HANDOVER_CHECKS:
            message = f"the request's headers hold more than {_HEAD_BYTES:,} bytes"
            self._turn_away(InvalidInput(message, reason="HEADERS_TOO_LARGE"))
        elif self._has_stalled(0, now):
            if self._received and not self.is_discarding:
                self._turn_away(self.ingress.stalled(reading=False))
            else:
                self.force_close()

    def _turn_away(self, failure: Failure) -> None:
        """aiohttp can answer only a request whose headers are whole."""
        status, body = HTTPStatus(errors.status(failure)), dumps(errors.document(failure))
        self.server.count("unknown", status.value)
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
        head += f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        self._answered = self._received
        self._socket.write(head.encode() + body)
        self.force_close()

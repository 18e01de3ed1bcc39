"""What every RPC has around it: its token, its messages in and out, its clocks and its status."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from probserve_server.engine.memory import Account
from probserve_server.errors import Cancelled, Expired, Failure, InvalidInput, as_failure
from probserve_server.telemetry.grpc_metrics import RpcSeries
from probserve_server.telemetry.instruments import ANONYMOUS
from probserve_server.transport.grpc import metadata
from probserve_server.transport.grpc.http2.stream import Stream
from probserve_server.transport.grpc.inbox import PREFIX_BYTES, Inbox
from probserve_server.transport.grpc.metadata import RequestHead

if TYPE_CHECKING:
    from probserve_server.transport.grpc.connection import GrpcConnection

Message = bytes | bytearray

_PREFIX = struct.Struct(">BI")
_DONE = object()
_BACKLOG_BYTES = 4 << 20
# A client cancels when its own clock says that the deadline has come, just before ours does.
_DEADLINE_SLACK = 0.02


class Handler(Protocol):
    """One RPC's own logic. A `Failure` that it raises becomes the RPC's status."""

    def on_message(self, message: Message) -> Iterator[None] | None:
        """Long work is returned as an iterator, which is advanced once a turn of the loop.

        The message stays charged to its caller until that ends, or calls `stop_reading`.
        """

    def on_last_message(self) -> None:
        """Only for a method whose requests are a stream: no more will come."""

    def on_abort(self, reason: Failure) -> None:
        """The RPC has ended other than by `finish`."""


@dataclass(frozen=True, slots=True)
class Method:
    handler: Callable[["Rpc"], Handler]
    series: RpcSeries
    max_bytes: int
    """Of a request message."""
    streams_requests: bool
    is_public: bool
    """Whether it needs no token."""


class Rpc(Stream):
    connection: "GrpcConnection"
    origin = ANONYMOUS
    inbox: Inbox | None = None
    wants_messages = True
    is_waiting = False
    """Whether reading is held up by the server, and will be tried again."""
    _handler: Handler | None = None
    _work: Iterator[None] | None = None
    _responding = False
    _code = ""

    def __init__(
        self,
        connection: "GrpcConnection",
        stream_id: int,
        head: RequestHead,
        method: Method,
        buffers: Account,
    ) -> None:
        self.connection = connection
        self.id = stream_id
        self.head = head
        self.method = method
        self.buffers = buffers
        self.started = connection.now
        self.deadline = connection.now + head.timeout

    def start(self) -> None:
        """The token is checked here, before any message is read."""
        self.method.series.started.value += 1
        try:
            if self.connection.ingress.reads_origin:
                self._authenticate()
            self._handler = self.method.handler(self)
        except Exception as error:
            self.abort(as_failure(error))

    @property
    def is_busy(self) -> bool:
        """Whether the server is still working through a message."""
        return self._work is not None

    @property
    def is_congested(self) -> bool:
        """Whether the caller must read some answers before it may ask for more."""
        connection = self.connection
        return self.backlog > _BACKLOG_BYTES or (
            connection.backlog > 0 and connection.account.room <= 0
        )

    def send(self, message: bytes, admitted: bool = False) -> None:
        """`admitted` says that the engine has already let the caller hold this much."""
        if self._code:
            return
        connection, data = self.connection, _PREFIX.pack(0, len(message)) + message
        if not self._responding:
            self._responding = True
            connection.write_headers(self.id, metadata.RESPONSE)
        self.method.series.sent.value += 1
        if self.write_now(data):
            return
        if connection.account.take(len(data), beyond_share=admitted):
            connection.backlog += len(data)
            self.enqueue(data)
        else:
            self.abort(connection.out_of_memory())

    def finish(self) -> None:
        """Ends the RPC with OK, once what it has sent has gone."""
        if not self._code:
            self._code, self._handler = "OK", None
            self.stop_reading()
            self.end(metadata.OK if self._responding else metadata.RESPONSE + metadata.OK)

    def fail(self, failure: Failure) -> None:
        """Ends the RPC with an error, once what it has sent has gone."""
        if not self._code:
            self._code = failure.code
            trailers = metadata.error_trailers(failure)
            self._abandon(failure)
            self.end(trailers if self._responding else metadata.RESPONSE + trailers)

    def abort(self, failure: Failure) -> None:
        """Ends the RPC at once, and drops what it has not yet sent."""
        if self.is_open:
            self.drop_backlog()
            self._code = ""
            self.fail(failure)

    def stop_reading(self) -> None:
        self.wants_messages, self._work = False, None
        if self.inbox:
            self.inbox.discard()
            self.inbox = None

    def check_size(self, size: int) -> None:
        if size > self.method.max_bytes:
            raise self.connection.ingress.too_large(size, self.method.max_bytes)

    def on_data(self, data: bytes) -> None:
        if not self.wants_messages:
            return
        try:
            if self.inbox is None and self._is_whole_request(data):
                self._deliver(data[PREFIX_BYTES:])
            else:
                self.inbox = self.inbox or Inbox(self)
                self.inbox.add(data)
                self._read(self.inbox)
        except Exception as error:
            self.fail(as_failure(error))

    def resume(self) -> None:
        """Tries again to read."""
        self.is_waiting = False
        self.on_data(b"")

    def on_sent(self, size: int) -> None:
        self.connection.backlog -= size
        self.connection.account.release(size)

    def on_close(self) -> None:
        now, series = monotonic(), self.method.series
        if not self._code:
            reason = Expired() if now > self.deadline - _DEADLINE_SLACK else Cancelled()
            self._code = reason.code
            self._abandon(reason)
        series.handled[self._code].value += 1
        series.seconds.observe(now - self.started)

    def _is_whole_request(self, data: bytes) -> bool:
        """The commonest case, which needs no inbox: one frame holds all that will be read."""
        size = len(data) - PREFIX_BYTES
        return (
            0 <= size <= self.method.max_bytes
            and not self.method.streams_requests
            and _PREFIX.unpack_from(data) == (0, size)
        )

    def _read(self, inbox: Inbox) -> None:
        """Hands over the inbox's messages, for as long as nothing holds it up."""
        while self.wants_messages and not self.is_waiting:
            if self.method.streams_requests and self.is_congested:
                self.connection.server.retry_later(self)
            elif self._work is not None:
                self._work_once(self._work, inbox)
            elif (message := inbox.next_message()) is not None:
                self._deliver(message)
            else:
                self._await_more(inbox)
                break
        if self.wants_messages:
            inbox.settle()

    def _deliver(self, message: Message) -> None:
        assert self._handler
        handler = self._handler
        self.method.series.received.value += 1
        if not self.method.streams_requests:
            self._work = handler.on_message(message)
            if self._work is None and self.wants_messages:
                self.stop_reading()
            return
        if self.connection.ingress.tokens:  # A token can be revoked while its stream is open.
            self._authenticate()
        self._work = handler.on_message(message) or iter(())

    def _work_once(self, work: Iterator[None], inbox: Inbox) -> None:
        if next(work, _DONE) is _DONE:
            self._work = None
            inbox.message_done()
        else:
            self.is_waiting = True
            self.connection.loop.call_soon(self.resume)

    def _await_more(self, inbox: Inbox) -> None:
        if not self.request_ended:
            if not inbox.reserve():
                self.connection.server.retry_later(self)
        elif inbox.data or not self.method.streams_requests:
            raise InvalidInput("the request ended before a whole message had come")
        elif handler := self._handler:
            self.stop_reading()
            handler.on_last_message()

    def _abandon(self, reason: Failure) -> None:
        handler, self._handler = self._handler, None
        self.stop_reading()
        if handler:
            handler.on_abort(reason)

    def _authenticate(self) -> None:
        if not self.method.is_public:
            head = self.head
            self.origin = self.connection.ingress.authenticate(head.authorization, head.traceparent)

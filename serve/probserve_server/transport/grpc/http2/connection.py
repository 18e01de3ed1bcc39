"""A connection's receiving side and its life: the preface, each kind of frame, and going away."""

import asyncio
import logging
from abc import ABC, abstractmethod
from time import monotonic
from typing import Generic, TypeVar, cast

from probserve_server.errors import as_failure
from probserve_server.transport.grpc.http2 import frames
from probserve_server.transport.grpc.http2.frames import (
    ACK,
    DATA,
    END_HEADERS,
    END_STREAM,
    FRAME_BYTES,
    HEAD,
    HEADERS,
    MAX_31_BITS,
    PADDED,
    PROTOCOL_ERROR,
    ProtocolError,
)
from probserve_server.transport.grpc.http2.headers import MAX_HEADER_BYTES, HeaderDecoder
from probserve_server.transport.grpc.http2.stream import WINDOW
from probserve_server.transport.grpc.http2.writer import Writer

MAX_STREAMS = 4096

_log = logging.getLogger(__name__)

# Each stream's own window bounds what it sends, so the connection's need never hold anyone up.
_CONNECTION_WINDOW = 1 << 30
# A client that sends without reading, as in a flood of pings, is not read beyond this much output.
_UNREAD_BYTES = 1 << 20
# After a read that took this long, other connections get their turn first.
_TURN_SECONDS = 0.005
_GOODBYE = b"goodbye!"

_GREETING = frames.settings(
    {
        frames.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
        frames.INITIAL_WINDOW_SIZE: WINDOW,
        frames.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
    }
) + frames.number(frames.WINDOW_UPDATE, 0, _CONNECTION_WINDOW - frames.DEFAULT_WINDOW)

T = TypeVar("T")


class Connection(Writer, ABC, Generic[T]):
    """A subclass says what a request's headers mean, as a `T`, and opens a stream for each."""

    def __init__(self) -> None:
        super().__init__()
        self.now = monotonic()
        """When the data that is being read arrived."""
        self.received = 0
        """Bytes of data, over all streams."""
        self.is_leaving = False
        """Whether the client has been told to open no more streams."""
        self.takes_streams = True
        self._headers = HeaderDecoder(self.interpret)
        self._unread = b""
        self._greeted = False
        self._last_id = 0
        self._acknowledged = 0
        self._continuing: tuple[int, int, bytes] | None = None

    @abstractmethod
    def interpret(self, headers: dict[bytes, bytes]) -> T:
        """Its result is remembered, so it must depend on nothing else."""

    @abstractmethod
    def open_stream(self, stream_id: int, head: T) -> None:
        """Adds a `Stream` to `streams`, unless it refuses the request."""

    def go_away(self) -> None:
        """Moves the client off this connection, and loses no request that is already on its way.

        The first GOAWAY refuses nothing. When the ping behind it is answered, every stream that the
        client opened before it has arrived, and the second says so.
        """
        if not self.is_leaving:
            self.is_leaving = True
            self.write(frames.goaway(MAX_31_BITS, frames.NO_ERROR, ""))
            self.write(frames.frame(frames.PING, 0, 0, _GOODBYE))

    def stop_taking_streams(self) -> None:
        if self.takes_streams:
            self.is_leaving, self.takes_streams = True, False
            self.write(frames.goaway(self._last_id, frames.NO_ERROR, ""))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.write(_GREETING)

    def connection_lost(self, exc: Exception | None) -> None:
        for stream in list(self.streams.values()):
            stream.close()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._resume_reading()

    def data_received(self, data: bytes) -> None:
        self.now = now = monotonic()
        try:
            self._read_frames(self._unread + data if self._unread else data)
        except ProtocolError as error:
            _log.debug("closing a connection: %s", error)
            self._hang_up(error.code, str(error))
        except Exception as error:
            self._hang_up(frames.INTERNAL_ERROR, str(as_failure(error)))
        else:
            if self._is_flooded() or monotonic() - now > _TURN_SECONDS:
                self.transport.pause_reading()
                self.loop.call_soon(self._resume_reading)

    def _is_flooded(self) -> bool:
        return not self.writable and self.transport.get_write_buffer_size() > _UNREAD_BYTES

    def _resume_reading(self) -> None:
        if not (self.transport.is_closing() or self._is_flooded()):
            self.transport.resume_reading()

    def _hang_up(self, code: int, why: str) -> None:
        self.is_leaving, self.takes_streams = True, False
        for stream in list(self.streams.values()):
            stream.close()
        self.write(frames.goaway(self._last_id, code, why))
        self.flush()
        self.transport.close()

    def _read_frames(self, data: bytes) -> None:
        start, end = 0 if self._greeted else self._read_preface(data), len(data)
        while self._greeted and end - start >= 9:
            word, flags, stream_id = HEAD.unpack_from(data, start)
            if (length := word >> 8) > FRAME_BYTES:
                raise ProtocolError(frames.FRAME_SIZE_ERROR, f"a frame has {length} bytes")
            if (stop := start + 9 + length) > end:
                break
            kind, payload, start = word & 0xFF, data[start + 9 : stop], stop
            stream_id &= MAX_31_BITS
            if self._continuing:
                self._on_continuation(kind, flags, stream_id, payload)
            elif kind == DATA:
                self._on_data(flags, stream_id, payload)
            elif kind == HEADERS:
                self._on_headers(flags, stream_id, payload)
            else:
                self._on_control(kind, flags, stream_id, payload)
        self._unread = data[start:]

    def _read_preface(self, data: bytes) -> int:
        if not frames.PREFACE.startswith(data[: len(frames.PREFACE)]):
            raise ProtocolError(PROTOCOL_ERROR, "this port speaks gRPC, over HTTP/2")
        self._greeted = len(data) >= len(frames.PREFACE)
        return len(frames.PREFACE) if self._greeted else 0

    def _on_data(self, flags: int, stream_id: int, payload: bytes) -> None:
        self.received += (size := len(payload))
        if (used := self.received - self._acknowledged) > _CONNECTION_WINDOW // 2:
            self._acknowledged = self.received
            self.write(frames.number(frames.WINDOW_UPDATE, 0, used))
        stream = self.streams.get(stream_id)
        if stream is None:
            self._require_known(stream_id)
        elif stream.request_ended:
            stream.reset(frames.STREAM_CLOSED)
        elif size > stream.receive_window:
            stream.reset(frames.FLOW_CONTROL_ERROR)
        else:
            stream.receive_window -= size
            stream.request_ended = flags & END_STREAM != 0
            stream.on_data(frames.unpadded(payload) if flags & PADDED else payload)

    def _on_headers(self, flags: int, stream_id: int, block: bytes) -> None:
        if not stream_id & 1:
            raise ProtocolError(PROTOCOL_ERROR, "a client's stream must have an odd id")
        if flags & PADDED:
            block = frames.unpadded(block)
        if flags & frames.HAS_PRIORITY:
            block = block[5:]
        if not flags & END_HEADERS:
            self._continuing = (flags & END_STREAM, stream_id, block)
            return
        # Even a block that is then passed over changes the table that later ones refer to.
        head = self._headers.decode(block)
        if stream_id > self._last_id:
            self._last_id = stream_id
            if self.takes_streams and len(self.streams) < MAX_STREAMS:
                self.open_stream(stream_id, head)
            else:
                self.write(frames.number(frames.RST_STREAM, stream_id, frames.REFUSED_STREAM))
        if flags & END_STREAM:
            self._on_data(END_STREAM, stream_id, b"")

    def _on_continuation(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        assert self._continuing
        first_flags, continued_id, block = self._continuing
        if kind != frames.CONTINUATION or stream_id != continued_id:
            raise ProtocolError(PROTOCOL_ERROR, "a header block was interrupted")
        if len(block) + len(payload) > MAX_HEADER_BYTES:
            raise ProtocolError(frames.ENHANCE_YOUR_CALM, "a header block is too large")
        self._continuing = None
        self._on_headers(first_flags | flags & END_HEADERS, stream_id, block + payload)

    def _on_control(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        """Frames of other kinds, such as PRIORITY and the client's GOAWAY, ask for nothing."""
        if kind == frames.WINDOW_UPDATE:
            self._on_window_update(stream_id, payload)
        elif kind == frames.RST_STREAM:
            frames.require_length(payload, 4)
            self._require_known(stream_id)
            if stream := self.streams.get(stream_id):
                stream.close()
        elif kind in (frames.PUSH_PROMISE, frames.CONTINUATION) or (
            stream_id and kind in (frames.PING, frames.SETTINGS, frames.GOAWAY)
        ):
            raise ProtocolError(PROTOCOL_ERROR, f"a frame of type {kind} is out of place")
        elif kind == frames.PING:
            self._on_ping(flags, payload)
        elif kind == frames.SETTINGS and not flags & ACK:
            self._on_settings(payload)

    def _on_window_update(self, stream_id: int, payload: bytes) -> None:
        frames.require_length(payload, 4)
        if not (size := int.from_bytes(payload) & MAX_31_BITS):
            raise ProtocolError(PROTOCOL_ERROR, "a window update of 0")
        if not stream_id:
            self.send_window += size
            if self.send_window > MAX_31_BITS:
                raise ProtocolError(frames.FLOW_CONTROL_ERROR, "the window overflows")
            self.flush_soon()
        elif (stream := self.streams.get(stream_id)) is None:
            self._require_known(stream_id)
        else:
            stream.credit += size
            if stream.send_window > MAX_31_BITS:
                stream.reset(frames.FLOW_CONTROL_ERROR)
            elif stream.backlog:
                self.schedule(stream)

    def _on_ping(self, flags: int, payload: bytes) -> None:
        frames.require_length(payload, 8)
        if not flags & ACK:
            self.write(frames.frame(frames.PING, ACK, 0, payload))
        elif self.is_leaving and payload == _GOODBYE:
            self.stop_taking_streams()

    def _on_settings(self, payload: bytes) -> None:
        """Only the initial window matters, since what is sent suits the least of the others."""
        frames.require_length(payload, len(payload) // 6 * 6)
        values = dict(frames.SETTING.iter_unpack(payload))
        window = values.get(frames.INITIAL_WINDOW_SIZE, self.initial_window)
        if window > MAX_31_BITS:
            raise ProtocolError(frames.FLOW_CONTROL_ERROR, "the initial window is too large")
        self.write(frames.frame(frames.SETTINGS, ACK, 0))
        self.set_initial_window(window)

    def _require_known(self, stream_id: int) -> None:
        """Frames may still come for a stream that has ended, but not for one that never began."""
        if not 0 < stream_id <= self._last_id:
            raise ProtocolError(PROTOCOL_ERROR, f"stream {stream_id} was never opened")

"""One request and its response, each under flow control."""

from abc import ABC, abstractmethod
from collections import deque
from typing import TYPE_CHECKING, Any

from probserve_server.transport.grpc.http2 import frames
from probserve_server.transport.grpc.http2.frames import DATA, FRAME_BYTES, HEAD

if TYPE_CHECKING:
    from probserve_server.transport.grpc.http2.connection import Connection

WINDOW = 512 << 10
"""What a client may send on a new stream before it is granted more."""


class Stream(ABC):
    """A subclass takes the request's data, grants room for more, and writes the response."""

    is_open = True
    request_ended = False
    receive_window = WINDOW
    credit = 0
    """Its send window, less the connection's initial one, which the client can change."""
    sent = 0
    backlog = 0
    """The bytes that are held because the client has not taken all of them."""
    _unsent: deque[bytes] | None = None
    _offset = 0
    _trailers: bytes | None = None

    def __init__(self, connection: "Connection[Any]", stream_id: int) -> None:
        self.connection = connection
        self.id = stream_id

    @abstractmethod
    def on_data(self, data: bytes) -> None:
        """More of the request. If it is the last, `request_ended` is already set."""

    @abstractmethod
    def on_sent(self, size: int) -> None:
        """That much of the backlog has been sent, or dropped."""

    @abstractmethod
    def on_close(self) -> None:
        """Called once, however the stream ends."""

    @property
    def send_window(self) -> int:
        return self.connection.initial_window + self.credit

    def grant(self, size: int) -> None:
        self.receive_window += size
        self.connection.write(frames.number(frames.WINDOW_UPDATE, self.id, size))

    def write_now(self, data: bytes) -> bool:
        """Sends `data` if it fits one frame and nothing holds it up. Otherwise use `enqueue`."""
        connection, size = self.connection, len(data)
        if self._unsent or size > min(FRAME_BYTES, self.send_window, connection.room):
            return False
        self.credit -= size
        connection.write_data(HEAD.pack(size << 8 | DATA, 0, self.id) + data, size)
        return True

    def enqueue(self, data: bytes) -> None:
        if self._unsent is None:
            self._unsent = deque()
        self._unsent.append(data)
        self.backlog += len(data)
        self.connection.schedule(self)

    def send_frame(self) -> None:
        """Sends the backlog's next frame. Both windows must be open."""
        assert self._unsent
        data, start = self._unsent[0], self._offset
        size = min(len(data) - start, FRAME_BYTES, self.send_window, self.connection.room)
        self.credit -= size
        self.sent += size
        self._offset += size
        self.connection.write_data(frames.frame(DATA, 0, self.id, data[start : start + size]), size)
        if self._offset == len(data):
            self._offset = 0
            self._forget(self._unsent.popleft())
            if not self._unsent and self._trailers is not None:
                self.end(self._trailers)

    def drop_backlog(self) -> None:
        while self._unsent:
            self._forget(self._unsent.pop())

    def end(self, trailers: bytes) -> None:
        """Ends the response with a header block, once the backlog has gone."""
        if self._unsent:
            self._trailers = trailers
            return
        self.connection.write_headers(self.id, trailers, frames.END_STREAM)
        if self.request_ended:
            self.close()
        else:
            self.reset(frames.NO_ERROR)  # Tells the client to stop sending.

    def reset(self, code: int) -> None:
        self.connection.write(frames.number(frames.RST_STREAM, self.id, code))
        self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            if self._unsent:
                self.drop_backlog()
            self.connection.forget(self)
            self.on_close()

    def _forget(self, data: bytes) -> None:
        self.backlog -= len(data)
        self.on_sent(len(data))

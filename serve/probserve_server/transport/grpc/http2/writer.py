"""A connection's sending side. What one turn of the event loop writes leaves in one system call."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from probserve_server.transport.grpc.http2 import frames
from probserve_server.transport.grpc.http2.frames import END_HEADERS, HEAD, HEADERS
from probserve_server.transport.grpc.http2.stream import Stream

# Data goes to the socket in pieces of this size, and only while the socket keeps up. The rest stays
# in its stream's backlog, where it is accounted for.
_BATCH_BYTES = 256 << 10

# A dynamic table size of 0. Ours is never used, and once the client knows that, no setting of its
# own can call for another update.
_NO_DYNAMIC_TABLE = b"\x20"


class Writer(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}
        self.initial_window = frames.DEFAULT_WINDOW
        self.send_window = frames.DEFAULT_WINDOW
        self.writable = True
        self.sent = 0
        """Bytes of data, over all streams."""
        self.room = frames.DEFAULT_WINDOW
        """How many more may be written now."""
        self.loop = asyncio.get_running_loop()
        self._frames: list[bytes] = []
        self._sendable: OrderedDict[Stream, None] = OrderedDict()
        self._before_flush: list[Callable[[], None]] = []
        self._flush_is_due = False
        self._reopened = False
        self._table_update = _NO_DYNAMIC_TABLE

    def write(self, frame: bytes) -> None:
        self._frames.append(frame)
        if not self._flush_is_due:
            self.flush_soon()

    def write_headers(self, stream_id: int, block: bytes, flags: int = 0) -> None:
        """`block` must fit one frame."""
        if self._table_update:
            block, self._table_update = self._table_update + block, b""
        self.write(HEAD.pack(len(block) << 8 | HEADERS, flags | END_HEADERS, stream_id) + block)

    def write_data(self, frame: bytes, size: int) -> None:
        self.send_window -= size
        self.room -= size
        self.sent += size
        self.write(frame)

    def schedule(self, stream: Stream) -> None:
        """Gives a stream with a backlog its turns to send."""
        self._sendable[stream] = None
        self.flush_soon()

    def set_initial_window(self, window: int) -> None:
        self._reopened |= window > self.initial_window
        self.initial_window = window

    def forget(self, stream: Stream) -> None:
        del self.streams[stream.id]
        self._sendable.pop(stream, None)

    def before_flush(self, callback: Callable[[], None]) -> None:
        """For a stream that gathers what this turn gives it into one message."""
        self._before_flush.append(callback)
        self.flush_soon()

    def flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.loop.call_soon(self.flush)

    def flush(self) -> None:
        while self._before_flush:
            self._before_flush.pop()()
        if self._reopened:
            self._reopened = False
            self._sendable.update((s, None) for s in self.streams.values() if s.backlog)
        if self._sendable:
            self._send_backlogs()
        self._flush_is_due = False
        if self._frames:
            data, self._frames = b"".join(self._frames), []
            if not self.transport.is_closing():
                self.transport.write(data)
        self._renew_room()
        if self._sendable and self.room > 0:
            self.flush_soon()

    def pause_writing(self) -> None:
        self.writable, self.room = False, 0

    def resume_writing(self) -> None:
        self.writable = True
        self.flush_soon()

    def _renew_room(self) -> None:
        self.room = min(self.send_window, _BATCH_BYTES) if self.writable else 0

    def _send_backlogs(self) -> None:
        """A frame from each in turn, so that a large answer does not hold up a small one."""
        sendable = self._sendable
        while sendable and self.room > 0:
            stream, _ = sendable.popitem(last=False)
            if stream.backlog and stream.send_window > 0:
                stream.send_frame()
                if stream.backlog:
                    sendable[stream] = None

"""An RPC's request bytes on their way to becoming messages, and the memory that they take."""

from typing import TYPE_CHECKING

from probserve_server.errors import InvalidInput
from probserve_server.transport.compression import inflate
from probserve_server.transport.grpc.http2.stream import WINDOW

if TYPE_CHECKING:
    from probserve_server.transport.grpc.rpc import Rpc

PREFIX_BYTES = 5
"""Before each message: whether it is compressed, and its length."""


class Inbox:
    """A message is *reserved* in the caller's account before the client may send most of it.

    What the client sends unasked, which is at most one window, is charged to its connection's
    buffers instead.

    A large message gets its whole buffer early on, and only its prefix stays in `data`. Buffers
    that grew side by side would move again and again, and leave their old places resident.
    """

    def __init__(self, rpc: "Rpc") -> None:
        self._rpc = rpc
        self.data = bytearray()
        self.reserved = 0
        self._buffered = 0
        self._in_use = 0
        self._large = bytearray()
        self._filled = 0

    def add(self, data: bytes) -> None:
        if missing := len(self._large) - self._filled:
            part, data = data[:missing], data[missing:]
            self._large[self._filled : self._filled + len(part)] = part
            self._filled += len(part)
        self.data += data

    def next_message(self) -> bytes | bytearray | None:
        """The next message if it is whole. It stays charged until `message_done`."""
        size = self._announced()
        if not size or len(self.data) + self._filled < size:
            return None
        compressed = self.data[0]
        if self._large:
            message, self._large, self._filled = self._large, bytearray(), 0
            del self.data[:PREFIX_BYTES]
        elif 2 * size > len(self.data):  # Only the smaller part is copied.
            message, self.data = self.data, self.data[size:]
            del message[size:], message[:PREFIX_BYTES]
        else:
            message = self.data[PREFIX_BYTES:size]
            del self.data[:size]
        whole = self._inflate(message) if compressed else message
        if compressed and len(whole) > max(self.reserved, WINDOW):
            self._reserve_inflated(len(whole))
        self._in_use = len(whole)
        return whole

    def message_done(self) -> None:
        self._rpc.connection.account.release(self.reserved)
        self.reserved = self._in_use = 0

    def reserve(self) -> bool:
        """Makes room for the message that has begun. False if it must wait for that."""
        if not self.reserved and (size := self._announced()):
            if not self._rpc.connection.account.take(size):
                return False
            self.reserved = size
        # Not at once, since five bytes of prefix must not make the server clear megabytes.
        if len(self.data) > max(WINDOW, self.reserved // 16) and not self._large:
            begun, self.data = bytes(self.data[PREFIX_BYTES:]), self.data[:PREFIX_BYTES]
            self._large = bytearray(self.reserved - PREFIX_BYTES)
            self.add(begun)
        return True

    def settle(self) -> None:
        """Charges what is not reserved, and lets the client send what there is room for."""
        rpc, held = self._rpc, len(self.data) + self._filled + self._in_use
        unasked = max(0, held - self.reserved)
        if unasked <= self._buffered:
            rpc.buffers.release(self._buffered - unasked)
        elif not rpc.buffers.take(unasked - self._buffered):
            raise rpc.connection.out_of_memory()
        self._buffered = unasked
        more = WINDOW + self.reserved - held - rpc.receive_window
        # Small grants are put off, unless the reserved message could not arrive without one.
        if not rpc.request_ended and (
            more >= WINDOW // 2 or self.reserved - held > rpc.receive_window
        ):
            rpc.grant(more)

    def discard(self) -> None:
        self.message_done()
        self._rpc.buffers.release(self._buffered)
        self._buffered = self._filled = 0
        self.data.clear()
        self._large.clear()

    def _reserve_inflated(self, size: int) -> None:
        """Parsing will copy it, so it must have the room that it would have needed uncompressed."""
        self.message_done()
        if not self._rpc.connection.account.take(size):
            raise self._rpc.connection.out_of_memory()
        self.reserved = size

    def _announced(self) -> int:
        """The next message's size with its prefix, or 0 if that is not known yet."""
        if len(self.data) < PREFIX_BYTES:
            return 0
        size = int.from_bytes(self.data[1:PREFIX_BYTES])
        self._rpc.check_size(size)
        return PREFIX_BYTES + size

    def _inflate(self, message: bytearray) -> bytearray:
        encoding = self._rpc.head.encoding
        if encoding in ("", "identity"):
            raise InvalidInput("the request is compressed, but `grpc-encoding` does not say how")
        whole = inflate(message, encoding, self._rpc.method.max_bytes)
        self._rpc.check_size(len(whole))
        return whole

"""Header blocks, through the `hpack` library."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import hpack

from probserve_server.transport.grpc.http2.frames import COMPRESSION_ERROR, ProtocolError

MAX_HEADER_BYTES = 32 << 10

_CACHED_BLOCKS = 32
_CACHED_BLOCK_BYTES = 512

T = TypeVar("T")


class HeaderDecoder(Generic[T]):
    """One connection's. A client mostly repeats a few blocks, so what they mean is remembered.

    A block refers to the connection's dynamic table, so it means the same only until that changes.
    """

    def __init__(self, interpret: Callable[[dict[bytes, bytes]], T]) -> None:
        self._interpret = interpret
        self._decoder = hpack.Decoder(MAX_HEADER_BYTES)
        self._known: dict[bytes, T] = {}

    def decode(self, block: bytes) -> T:
        if (meaning := self._known.get(block)) is not None:
            return meaning
        table = self._decoder.header_table
        size, newest = table.maxsize, next(iter(table.dynamic_entries), None)
        try:
            fields: Any = self._decoder.decode(block, raw=True)
        except (hpack.HPACKError, IndexError) as error:
            raise ProtocolError(COMPRESSION_ERROR, type(error).__name__) from None
        meaning = self._interpret(dict(fields))
        if size != table.maxsize or newest is not next(iter(table.dynamic_entries), None):
            self._known.clear()
        # With an empty table, a block that empties it cannot be told from one that does not, and
        # any later addition forgets both.
        elif len(block) <= _CACHED_BLOCK_BYTES:
            if len(self._known) == _CACHED_BLOCKS:
                self._known.clear()
            self._known[block] = meaning
        return meaning


def encode_headers(fields: Mapping[str, str]) -> bytes:
    """A block that leaves the dynamic table alone, so that it can be sent on any connection."""
    literals = [hpack.NeverIndexedHeaderTuple(*field) for field in fields.items()]
    return hpack.Encoder().encode(literals, huffman=False)

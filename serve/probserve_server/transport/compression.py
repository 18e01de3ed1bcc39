"""Compressed requests, inflated no further than their limit."""

import zlib

from probserve_server.errors import InvalidInput, Unimplemented

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


def check_encoding(encoding: str) -> None:
    if encoding not in _WINDOW_BITS:
        raise Unimplemented(f"unknown compression {encoding[:40]!r}; expected gzip or deflate")


def inflate(data: bytes | bytearray, encoding: str, max_bytes: int) -> bytes:
    """It stops one byte past `max_bytes`, for the caller to refuse."""
    check_encoding(encoding)
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        whole = inflater.decompress(data, max_bytes + 1)
    except zlib.error:
        raise InvalidInput(f"the request is not valid {encoding}") from None
    if len(whole) <= max_bytes and (not inflater.eof or inflater.unused_data):
        raise InvalidInput(f"the request's {encoding} data does not end where the message does")
    return whole

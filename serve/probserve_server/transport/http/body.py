"""A request's body, read only as far as the byte budget has room for it."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from probserve_server.engine.memory import Account
from probserve_server.errors import InvalidInput
from probserve_server.transport.compression import check_encoding, inflate
from probserve_server.transport.http.connection import READ_BYTES

if TYPE_CHECKING:
    from probserve_server.transport.http.exchange import Exchange

# aiohttp stops reading at twice its buffer, and one read from the socket can bring 256 kB more.
_UNASKED_BYTES = 2 * READ_BYTES + (256 << 10)
_RETRY_SECONDS = 0.01


async def read_body(exchange: "Exchange", max_bytes: int) -> bytes | bytearray:
    """The whole body, inflated. It stays charged to the exchange until that calls `release`."""
    request = exchange.request
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding != "identity":
        check_encoding(encoding)
    size = request.content_length or 0
    _check_size(exchange, size, max_bytes)
    try:
        if request.content.is_eof():
            body: bytes | bytearray = request.content.read_nowait()
            _check_size(exchange, len(body), max_bytes)
        else:
            body = await _receive(exchange, size, max_bytes)
    except (web.RequestPayloadError, HttpProcessingError):
        raise InvalidInput("the request's body is not valid HTTP/1.1") from None
    if encoding != "identity" and body:
        body = inflate(body, encoding, max_bytes)
        _check_size(exchange, len(body), max_bytes)
        exchange.release()
        exchange.hold(len(body))
    return body


async def _receive(exchange: "Exchange", announced: int, max_bytes: int) -> bytearray:
    """A body that comes in chunks announces no size, and is reserved as it grows."""
    request, body = exchange.request, bytearray()
    await _reserve(exchange, announced)
    expects = request.headers.get("Expect", "").lower()
    if expects == "100-continue" and request.version == HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    while piece := await _next_piece(exchange):
        _check_size(exchange, len(body) + len(piece), max_bytes)
        if not announced:
            await _reserve(exchange, len(piece))
        body += piece
    return body


async def _next_piece(exchange: "Exchange") -> bytes:
    exchange.is_receiving = True
    try:
        return await exchange.request.content.readany()
    finally:
        exchange.is_receiving = False


async def _reserve(exchange: "Exchange", size: int) -> None:
    """Waits for room. What the client sends meanwhile is charged to the transports' buffers."""
    if exchange.try_to_hold(size):
        return
    ingress = exchange.connection.ingress
    buffers, deadline = Account(ingress.buffers), monotonic() + ingress.stall_timeout
    try:
        has_buffers = buffers.take(_UNASKED_BYTES)
        while has_buffers and monotonic() < deadline:
            await asyncio.sleep(_RETRY_SECONDS)
            if exchange.try_to_hold(size):
                return
        raise exchange.out_of_memory()
    finally:
        buffers.release(buffers.held)


def _check_size(exchange: "Exchange", size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise exchange.connection.ingress.too_large(size, max_bytes)

"""A request's body, read only as far as the byte budget has room for it."""

import asyncio
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from probserve_server.errors import InvalidInput
from probserve_server.transport.codecs.json import parsing
from probserve_server.transport.compression import check_encoding, inflate
from probserve_server.transport.http.connection import FREE_BYTES

if TYPE_CHECKING:
    from probserve_server.transport.http.exchange import Exchange

_RETRY_SECONDS = 0.01


async def read_object(exchange: "Exchange") -> dict[str, Any]:
    """The body as a JSON object, which is charged as `read_body` says."""
    body = await read_body(exchange, exchange.connection.ingress.max_request_bytes)
    if len(body) > parsing.SMALL_BYTES:
        await in_turns(parsing.measure(body, exchange.server.engine.limits))
    return parsing.parse_object(body)


async def in_turns(work: Iterator[None]) -> None:
    for _ in work:
        await asyncio.sleep(0)


async def read_body(exchange: "Exchange", max_bytes: int) -> bytes | bytearray:
    """The whole body, inflated. It stays charged to the exchange until that calls `release`."""
    request = exchange.request
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding != "identity":
        check_encoding(encoding)
    size = request.content_length or 0
    _check_size(exchange, size, max_bytes)
    try:
        if 0 < size <= FREE_BYTES and request.content.is_eof():
            body: bytes | bytearray = request.content.read_nowait()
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
    exchange.connection.release_buffers()
    return body


async def _next_piece(exchange: "Exchange") -> bytes:
    exchange.is_receiving = True
    try:
        return await exchange.request.content.readany()
    finally:
        exchange.is_receiving = False


async def _reserve(exchange: "Exchange", size: int) -> None:
    """Waits for room. That is no use once some of the body has had to be dropped."""
    connection = exchange.connection
    deadline = monotonic() + connection.ingress.stall_timeout
    while not (connection.is_discarding and not exchange.request.content.is_eof()):
        if not size or exchange.try_to_hold(size):
            return
        if monotonic() >= deadline:
            break
        await asyncio.sleep(_RETRY_SECONDS)
    raise exchange.out_of_memory()


def _check_size(exchange: "Exchange", size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise exchange.connection.ingress.too_large(size, max_bytes)

"""The one exception that calls raise."""

import re
from typing import Any

import grpc

_CODES = {code.value[0]: code for code in grpc.StatusCode}

# How the server and gRPC word a refusal for size. The refusal of a full queue has no first number.
_OVER_LIMIT = re.compile(r"([\d,]+) (\w+)[a-z ]*; the limit is ([\d,]+)")
_OVER_GRPC_LIMIT = re.compile(r"larger than max \((\d+) vs\. (\d+)\)")


class Error(Exception):
    """A failed call. `code` is its gRPC status, and `message` names the cause."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class TooLarge(Error):
    """A call that no waiting would let through, though its pieces might pass."""

    measures: tuple[int, str, int]
    """The call's size, the unit, and the limit."""


class Crowded(Error):
    """A shared stream ended over one large message, which may have been any of its calls'."""


def invalid(message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, message)


def expired() -> Error:
    return Error(grpc.StatusCode.DEADLINE_EXCEEDED, "the call's deadline passed")


def closed() -> Error:
    return Error(grpc.StatusCode.CANCELLED, "the client is closed")


def from_number(code: int, message: str) -> Error:
    return from_status(_CODES.get(code, grpc.StatusCode.UNKNOWN), message)


def from_status(code: grpc.StatusCode, message: str) -> Error:
    if code is not grpc.StatusCode.RESOURCE_EXHAUSTED:
        return Error(code, message)
    if found := _OVER_LIMIT.search(message):
        size, unit, limit = (part.replace(",", "") for part in found.groups())
    elif found := _OVER_GRPC_LIMIT.search(message):
        size, unit, limit = found[1], "bytes", found[2]
        message += "; see the server's --max-message-bytes and the client's max_message_bytes"
    else:
        return Error(code, message)
    error = TooLarge(code, message)
    error.measures = (int(size), unit, int(limit))
    return error


def from_rpc(failure: Any) -> Error:
    """Translates a `grpc.RpcError`, from either the blocking or the asyncio API."""
    return from_status(failure.code(), failure.details() or "")


def after_first_token(failure: Any) -> Error:
    """The error of a stream that has begun, and so can be neither tried again nor split."""
    error = from_rpc(failure)
    return Error(error.code, error.message)


def from_stream(failure: Any) -> Error:
    """The error for the calls on a shared stream that broke.

    A stream that the transport cancelled or tore down says nothing about its calls, so they
    count as UNAVAILABLE, and are tried again.
    """
    error = from_rpc(failure)
    if error.code in (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL):
        return Error(grpc.StatusCode.UNAVAILABLE, error.message)
    return Crowded(error.code, error.message) if isinstance(error, TooLarge) else error

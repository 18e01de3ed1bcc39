"""The one exception that calls raise."""

from typing import Any

import grpc

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Error(Exception):
    """A failed call. `code` is its gRPC status, and `message` names the cause."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


def invalid(message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, message)


def expired() -> Error:
    return Error(grpc.StatusCode.DEADLINE_EXCEEDED, "the call's deadline passed")


def closed() -> Error:
    return Error(grpc.StatusCode.CANCELLED, "the client is closed")


def from_number(code: int, message: str) -> Error:
    return Error(_CODES.get(code, grpc.StatusCode.UNKNOWN), message)


def from_rpc(failure: Any) -> Error:
    """Translates a `grpc.RpcError`, from either the blocking or the asyncio API."""
    code, message = failure.code(), failure.details() or ""
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:
        message += "; see the server's --max-message-bytes and the client's max_message_bytes"
    return Error(code, message)


def from_stream(failure: Any) -> Error:
    """The error for the calls on a shared stream that broke.

    A stream that the transport cancelled or tore down says nothing about its calls, so they
    count as UNAVAILABLE, and are tried again.
    """
    error = from_rpc(failure)
    if error.code in (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL):
        return Error(grpc.StatusCode.UNAVAILABLE, error.message)
    return error

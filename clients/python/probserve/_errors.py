"""The one exception that calls raise, and gRPC's failures in its terms."""

from collections.abc import Mapping
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from probserve.v1.errors_pb2 import ErrorInfo, Status
from probserve.v1.inference_pb2 import MultiplexResponse

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_NUMBERS = ("row", "size", "limit")
_SIZE_HINT = (
    "; if a message was too large, "
    "see the server's --max-message-bytes and the client's max_message_bytes"
)


class Error(Exception):
    """A failed call. `code` is its gRPC status, and `message` names the cause in words."""

    reason: str
    """The cause, such as "CALL_TOO_LARGE"; empty if none was given."""
    details: dict[str, Any]
    """Those of `field`, `unit` and `flag` (str), and `row`, `size` and `limit` (int) that apply."""

    def __init__(
        self,
        code: grpc.StatusCode,
        message: str,
        reason: str = "",
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.reason = reason
        self.details = dict(details or {})

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class StreamOverflow(Error):
    """A shared stream ended over one large message, which may have been any of its calls'."""


def invalid(message: str, field: str | None = None, row: int | None = None) -> Error:
    details = {name: value for name, value in (("field", field), ("row", row)) if value is not None}
    return Error(grpc.StatusCode.INVALID_ARGUMENT, message, "INVALID_INPUT", details)


def request_too_large(size: int, limit: int) -> Error:
    return Error(
        grpc.StatusCode.RESOURCE_EXHAUSTED,
        f"the request holds {size:,} bytes; "
        f"the limit is {limit:,} (the client's max_message_bytes)",
        "CALL_TOO_LARGE",
        {"size": size, "unit": "bytes", "limit": limit, "flag": "max_message_bytes"},
    )


def expired() -> Error:
    code = grpc.StatusCode.DEADLINE_EXCEEDED
    return Error(code, "the call's deadline passed", code.name)


def closed() -> Error:
    return Error(grpc.StatusCode.CANCELLED, "the client is closed", "CANCELLED")


def forked(message: str) -> Error:
    return Error(grpc.StatusCode.FAILED_PRECONDITION, message, "FORKED")


def may_be_too_large(error: Error) -> bool:
    """Whether smaller calls might pass. gRPC, proxies and older servers give no reason."""
    exhausted = error.code is grpc.StatusCode.RESOURCE_EXHAUSTED
    is_one_sequence = error.details.get("flag") == "--max-kv-cache-bytes"
    return exhausted and error.reason in ("CALL_TOO_LARGE", "") and not is_one_sequence


def from_reply(error: MultiplexResponse.Error) -> Error:
    return _from_status(_CODES.get(error.code, grpc.StatusCode.UNKNOWN), error.message, error.info)


def from_rpc(failure: Any) -> Error:
    """Translates a `grpc.RpcError`, from either the blocking or the asyncio API."""
    code, message, info = failure.code(), failure.details() or "", _error_info(failure)
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and not info.reason:
        message += _SIZE_HINT
    return _from_status(code, message, info)


def from_stream(failure: Any) -> Error:
    """The error for the calls on a shared stream that broke.

    A stream that the transport cancelled or tore down says nothing about its calls, so they
    count as UNAVAILABLE, and are tried again.
    """
    error = from_rpc(failure)
    if error.code in (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL):
        return Error(grpc.StatusCode.UNAVAILABLE, error.message)
    return StreamOverflow(error.code, error.message) if may_be_too_large(error) else error


def _from_status(code: grpc.StatusCode, message: str, info: ErrorInfo) -> Error:
    # A call should have the same reason whichever end is first to notice that it is over.
    self_evident = code in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
    details = {
        name: int(value) if name in _NUMBERS else value
        for name, value in sorted(info.metadata.items())
        if name not in _NUMBERS or value.isdecimal()
    }
    return Error(code, message, info.reason or (code.name if self_evident else ""), details)


def _error_info(failure: Any) -> ErrorInfo:
    """The server's own, from the trailers. It is empty if they hold none that can be read."""
    trailers = dict(iter(failure.trailing_metadata() or ()))
    try:
        for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            if detail.type_url.endswith("/google.rpc.ErrorInfo"):
                info = ErrorInfo.FromString(detail.value)
                if info.domain == "probserve":
                    return info
    except DecodeError:
        pass
    return ErrorInfo()

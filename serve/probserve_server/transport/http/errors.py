"""Failures as HTTP statuses and bodies, with their cause as data."""

from typing import Any

from probserve_server.errors import Failure
from probserve_server.transport.codecs import statuses

CALLER_LEFT = 499
"""As nginx logs it. It is counted, and never sent."""

COMPLETIONS = "/v1/completions"

_BY_CODE = {
    "InvalidArgument": 400,
    "FailedPrecondition": 400,
    "Unauthenticated": 401,
    "PermissionDenied": 403,
    "NotFound": 404,
    "Unimplemented": 415,
    "ResourceExhausted": 429,
    "Canceled": CALLER_LEFT,
    "Unavailable": 503,
    "DeadlineExceeded": 504,
}
_BY_REASON = {
    "NO_ROUTE": 404,
    "WRONG_METHOD": 405,
    "CALLER_STALLED": 408,
    "CALL_TOO_LARGE": 413,
    "HEADERS_TOO_LARGE": 431,
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_CODES = {"CONTEXT_EXCEEDED": "context_length_exceeded"}
_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


def status(failure: Failure) -> int:
    return _BY_REASON.get(failure.reason) or _BY_CODE.get(failure.code, 500)


def headers(failure: Failure) -> dict[str, str]:
    return _HEADERS.get(status(failure), {})


def for_route(failure: Failure, path: str) -> dict[str, Any]:
    """In the shape that the route's clients read."""
    found = document(failure, flat=path.startswith("/v2"))
    if path.startswith(COMPLETIONS):
        code = status(failure)
        kind = _OPENAI_TYPES.get(code, "server_error" if code >= 500 else "invalid_request_error")
        name = _OPENAI_CODES.get(failure.reason, failure.reason.lower())
        found["error"] |= {"type": kind, "code": name, "param": failure.details.get("field")}
    return found


def document(failure: Failure, flat: bool = False) -> dict[str, Any]:
    """The Open Inference Protocol needs it `flat`, with the message itself as `error`."""
    message = statuses.message(failure)
    # A size is a product of a caller's numbers, and the writer takes whole ones of 64 bits only.
    details = {
        name: float(value) if type(value) is int and value >= 2**63 else value
        for name, value in failure.details.items()
    }
    cause = {"status": statuses.name(failure), "reason": failure.reason, "details": details}
    if flat:
        return {"error": message, **cause}
    return {"error": {"code": status(failure), "message": message, **cause}}

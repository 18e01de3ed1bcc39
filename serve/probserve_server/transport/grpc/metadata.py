"""gRPC's headers: what a request's say, and the blocks that open and end a response."""

import base64
import math
import re
from typing import NamedTuple
from urllib.parse import quote

from probserve_server.errors import Failure
from probserve_server.transport.codecs import statuses
from probserve_server.transport.grpc.http2.headers import encode_headers

_TIMEOUT = re.compile(rb"([0-9]{1,19})([HMSmun])")
_UNIT_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")

RESPONSE = encode_headers({":status": "200", "content-type": "application/grpc"})
OK = encode_headers({"grpc-status": "0"})
NOT_GRPC = encode_headers({":status": "415"})


class RequestHead(NamedTuple):
    is_grpc: bool
    path: str
    timeout: float
    """In seconds; infinite if there is none."""
    encoding: str
    authorization: str
    traceparent: str


def read_head(headers: dict[bytes, bytes]) -> RequestHead:
    timeout = _TIMEOUT.fullmatch(headers.get(b"grpc-timeout", b""))
    return RequestHead(
        headers.get(b":method") == b"POST"
        and headers.get(b"content-type", b"").startswith(b"application/grpc"),
        headers.get(b":path", b"").decode("latin-1"),
        int(timeout[1]) * _UNIT_SECONDS[timeout[2]] if timeout else math.inf,
        headers.get(b"grpc-encoding", b"").decode("latin-1"),
        headers.get(b"authorization", b"").decode("latin-1"),
        headers.get(b"traceparent", b"").decode("latin-1"),
    )


def error_trailers(failure: Failure) -> bytes:
    status = statuses.status(failure)
    fields = {
        "grpc-status": str(status.code),
        # HTTP/2 allows no space at either end of a value.
        "grpc-message": quote(status.message.strip(), _UNESCAPED),
        "grpc-status-details-bin": base64.b64encode(status.SerializeToString())
        .rstrip(b"=")
        .decode(),
    }
    if failure.code == "Unimplemented":
        fields["grpc-accept-encoding"] = "identity,deflate,gzip"
    return encode_headers(fields)

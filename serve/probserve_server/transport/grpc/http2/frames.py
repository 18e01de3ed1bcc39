"""Frame layouts and constants, under the names that RFC 9113 gives them."""

import struct

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

HEAD = struct.Struct(">IBI")
"""A frame's length (24 bits) and type (8 bits) as one number, its flags, and its stream."""
SETTING = struct.Struct(">HI")

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE = range(6)
PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(6, 10)

END_STREAM = ACK = 0x01
END_HEADERS = 0x04
PADDED = 0x08
HAS_PRIORITY = 0x20

MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = range(3, 7)

NO_ERROR, PROTOCOL_ERROR, INTERNAL_ERROR, FLOW_CONTROL_ERROR = range(4)
STREAM_CLOSED, FRAME_SIZE_ERROR, REFUSED_STREAM, CANCEL, COMPRESSION_ERROR = range(5, 10)
ENHANCE_YOUR_CALM = 11

DEFAULT_WINDOW = 65_535
FRAME_BYTES = 16_384
"""The largest payload that every peer must take. No larger one is sent or accepted."""
MAX_31_BITS = 2**31 - 1
"""The largest window, and the largest stream id."""


class ProtocolError(Exception):
    """The peer broke the protocol, in a way that ends the whole connection."""

    def __init__(self, code: int, problem: str) -> None:
        super().__init__(problem)
        self.code = code


def frame(kind: int, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    return HEAD.pack(len(payload) << 8 | kind, flags, stream_id) + payload


def number(kind: int, stream_id: int, value: int) -> bytes:
    """A frame that holds one 32-bit number: RST_STREAM or WINDOW_UPDATE."""
    return frame(kind, 0, stream_id, value.to_bytes(4))


def settings(values: dict[int, int]) -> bytes:
    return frame(SETTINGS, 0, 0, b"".join(SETTING.pack(*pair) for pair in values.items()))


def goaway(last_stream_id: int, code: int, why: str) -> bytes:
    return frame(GOAWAY, 0, 0, last_stream_id.to_bytes(4) + code.to_bytes(4) + why.encode())


def unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise ProtocolError(PROTOCOL_ERROR, "a frame's padding is longer than the frame")
    return payload[1 : len(payload) - payload[0]]


def require_length(payload: bytes, length: int) -> None:
    if len(payload) != length:
        raise ProtocolError(FRAME_SIZE_ERROR, f"a frame has {len(payload)} bytes, not {length}")

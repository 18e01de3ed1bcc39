"""A gRPC client made of single HTTP/2 frames, for what a real one cannot be made to do.

Frames and header blocks are written and read by `hyperframe` and `hpack`, not by the server's code.
"""

import socket
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import unquote

import grpc
import hpack
from hyperframe import frame as hf

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
SERVICE = "/probserve.v1.InferenceService/"
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
FRAME_BYTES = 16_384
WIDE_OPEN = 2**31 - 1

_CODES = {code.value[0]: code.name for code in grpc.StatusCode}

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING = range(7)
GOAWAY, WINDOW_UPDATE, CONTINUATION = range(7, 10)
END_HEADERS, PADDED = 4, 8


def request_headers(method, **more):
    """`grpc_timeout="1S"` adds the header `grpc-timeout`."""
    path = method if method.startswith("/") else SERVICE + method
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    return list((fields | {name.replace("_", "-"): value for name, value in more.items()}).items())


def prefix(size, compressed=False):
    return bytes([compressed]) + size.to_bytes(4)


def framed(message, compressed=False):
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return prefix(len(data), compressed) + data


def literals(fields):
    return hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*field) for field in fields])


def raw_frame(kind, flags, stream_id, payload=b""):
    """Any frame at all, well formed or not."""
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream_id.to_bytes(4) + payload


@dataclass
class Response:
    headers: dict = field(default_factory=dict)
    """With the trailers."""
    data: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None
    granted: int = 0
    """What the server has added to the stream's window, less what has been sent."""

    @property
    def code(self):
        return _CODES[int(self.headers["grpc-status"])]

    @property
    def details(self):
        return unquote(self.headers["grpc-message"])

    def messages(self, message_type):
        """Those that have come whole."""
        found, start = [], 0
        while (stop := start + 5 + int.from_bytes(self.data[start + 1 : start + 5])) <= len(
            self.data
        ):
            found.append(message_type.FromString(bytes(self.data[start + 5 : stop])))
            start = stop
        return found


class Peer:
    """One connection. It reads only when told to, and grants no more than `window` by itself."""

    def __init__(self, server, window=WIDE_OPEN, greet=True, receive_buffer=None):
        self.socket = socket.socket()
        self.socket.settimeout(30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.socket.connect(("127.0.0.1", server.port))
        self.encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self.responses = defaultdict(Response)
        self.settings, self.goaways, self.pings, self.pongs = {}, [], [], []
        self.is_closed = False
        self._unread, self._last_id = bytearray(), -1
        if greet:
            self.send(
                PREFACE,
                hf.SettingsFrame(settings={hf.SettingsFrame.INITIAL_WINDOW_SIZE: window}),
                hf.WindowUpdateFrame(0, WIDE_OPEN - 65_535),
            )
            self.read_until(lambda: self.settings)
            self.send(hf.SettingsFrame(flags=["ACK"]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *frames):
        self.socket.sendall(b"".join(f if isinstance(f, bytes) else f.serialize() for f in frames))

    def new_id(self):
        self._last_id += 2
        return self._last_id

    def headers_frame(self, method, **more):
        block = self.encoder.encode(request_headers(method, **more))
        return hf.HeadersFrame(self.new_id(), block, flags=["END_HEADERS"])

    def open(self, method, **more):
        self.send(frame := self.headers_frame(method, **more))
        return frame.stream_id

    def write(self, stream_id, data, end=True):
        """Keeps to the stream's window, and stops early if the server ends the stream."""
        response, start = self.responses[stream_id], 0
        while start < len(data):
            self.read_until(lambda: response.ended or self.window(stream_id) > 0)
            if response.ended:
                return
            piece = data[start : start + min(FRAME_BYTES, self.window(stream_id))]
            start += len(piece)
            response.granted -= len(piece)
            flags = ["END_STREAM"] if end and start == len(data) else []
            self.send(hf.DataFrame(stream_id, piece, flags=flags))

    def window(self, stream_id):
        initial = self.settings[hf.SettingsFrame.INITIAL_WINDOW_SIZE]
        return initial + self.responses[stream_id].granted

    def start(self, method, message, compressed=False, **more):
        self.write(stream_id := self.open(method, **more), framed(message, compressed))
        return stream_id

    def call(self, method, message, compressed=False, **more):
        return self.wait(self.start(method, message, compressed, **more))

    def wait(self, stream_id):
        self.read_until(lambda: self.responses[stream_id].ended)
        return self.responses[stream_id]

    def ping(self):
        """Returns once the server has read all that was sent before."""
        self.send(hf.PingFrame(0, mark := b"%8d" % len(self.pongs)))
        self.read_until(lambda: self.pongs[-1:] == [mark])

    def read_until(self, condition):
        while not condition():
            assert not self.is_closed, f"the server closed the connection: {self.goaways}"
            self._read()

    def read_to_the_end(self):
        while not self.is_closed:
            self._read()

    def _read(self):
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionResetError:
            data = b""
        self.is_closed = not data
        unread = self._unread
        unread += data
        while len(unread) >= 9 and len(unread) >= (stop := 9 + int.from_bytes(unread[:3])):
            frame, _ = hf.Frame.parse_frame_header(memoryview(unread[:9]))
            frame.parse_body(memoryview(unread[9:stop]))
            del unread[:stop]
            (self._on_stream if frame.stream_id else self._on_connection)(frame)

    def _on_connection(self, frame):
        if isinstance(frame, hf.SettingsFrame):
            self.settings |= frame.settings
        elif isinstance(frame, hf.GoAwayFrame):
            self.goaways.append(frame)
        elif isinstance(frame, hf.PingFrame):
            (self.pongs if "ACK" in frame.flags else self.pings).append(frame.opaque_data)

    def _on_stream(self, frame):
        response = self.responses[frame.stream_id]
        response.ended |= "END_STREAM" in frame.flags
        if isinstance(frame, hf.HeadersFrame):
            response.headers |= dict(self._decoder.decode(frame.data))
        elif isinstance(frame, hf.DataFrame):
            response.data += frame.data
        elif isinstance(frame, hf.WindowUpdateFrame):
            response.granted += frame.window_increment
        elif isinstance(frame, hf.RstStreamFrame):
            response.ended, response.reset = True, frame.error_code

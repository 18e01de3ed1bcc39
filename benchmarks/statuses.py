"""The gRPC status of every call in a run of h2load, which itself looks only at HTTP's.

They are read from a capture of what the server sent, on the loopback of our own network namespace.
"""

import socket
import struct
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import hpack

_IP = 0x0800
_HEADERS = 1


def run_and_count(command: Sequence[str], port: int) -> tuple[str, Counter[str]]:
    """The output of a command that makes one connection to `port`, and its calls by status."""
    packets: list[bytes] = []
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as capture:
        capture.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        capture.bind(("lo", _IP))
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            ended = False
            while not ended:
                time.sleep(0.005)
                ended = process.poll() is not None
                with suppress(BlockingIOError):
                    while True:
                        packets.append(capture.recv(1 << 16))
            output, _ = process.communicate()
    return output, Counter(_statuses(_sent_from(port, packets)))


def _sent_from(port: int, packets: list[bytes]) -> bytearray:
    """The bytes of the connection whose handshake is in the capture."""
    stream, first, client = bytearray(), 0, None
    for packet in packets:
        segment = packet[4 * (packet[0] & 15) :]
        source, target, sequence, words, flags = struct.unpack_from(">HHI4xBB", segment)
        if packet[9] != socket.IPPROTO_TCP or source != port:
            continue
        if flags & 2:  # SYN
            first, client = sequence + 1, target
        elif target == client and (data := segment[4 * (words >> 4) :]):
            if (start := (sequence - first) % 2**32) > len(stream):
                raise RuntimeError("the capture lost a packet")
            stream[start : start + len(data)] = data
    return stream


def _statuses(stream: bytearray) -> Iterator[str]:
    decoder, start = hpack.Decoder(), 0
    while start < len(stream):
        stop = start + 9 + int.from_bytes(stream[start : start + 3])
        if stream[start + 3] == _HEADERS:
            fields = dict(decoder.decode(bytes(stream[start + 9 : stop])))
            if "grpc-status" in fields:
                yield fields["grpc-status"]
        start = stop

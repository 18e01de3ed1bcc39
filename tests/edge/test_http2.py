"""HTTP/2: flow control, frames, header compression, broken connections and floods."""

import socket
from contextlib import suppress

import h2.config
import h2.connection
import h2.events
import hpack
import numpy as np
import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe import frame as hf
from numpy.testing import assert_allclose

from probserve.v1 import inference_pb2 as pb
from tests.edge.calls import LOG_PROBS, LONG_TEXT, assert_scored, assert_serves, last_data, score
from tests.support.http2 import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    FRAME_BYTES,
    HEADERS,
    PADDED,
    PING,
    PREFACE,
    PUSH_PROMISE,
    RST_STREAM,
    SETTINGS,
    WIDE_OPEN,
    WINDOW_UPDATE,
    Peer,
    Response,
    framed,
    literals,
    prefix,
    raw_frame,
    request_headers,
)
from tests.support.memory import MIB, PeakMemory
from tests.support.server import wait_for

pytestmark = pytest.mark.slow


# Flow control


class StrictClient:
    """On `h2`, which raises if the server overruns a window or breaks any other rule."""

    def __init__(self, connected, settings):
        self.socket, self.responses, self.unsent = connected, {}, {}
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
        self.h2.initiate_connection()
        self.h2.update_settings(settings)
        while not any(isinstance(e, h2.events.PingAckReceived) for e in self.exchange(ping=True)):
            pass

    def start(self, message):
        stream_id = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream_id, request_headers("Score"))
        self.responses[stream_id], self.unsent[stream_id] = Response(), memoryview(framed(message))
        return self.responses[stream_id]

    def wait(self, *responses):
        while not all(response.ended for response in responses):
            for stream_id in self.unsent:
                self._send_what_fits(stream_id)
            for event in self.exchange():
                self._note(event)

    def exchange(self, ping=False):
        if ping:
            self.h2.ping(bytes(8))
        self.socket.sendall(self.h2.data_to_send())
        data = self.socket.recv(1 << 16)
        assert data, "the server closed the connection"
        return self.h2.receive_data(data)

    def _send_what_fits(self, stream_id):
        while (data := self.unsent[stream_id]) and (
            size := min(FRAME_BYTES, self.h2.local_flow_control_window(stream_id))
        ):
            self.h2.send_data(stream_id, bytes(data[:size]), end_stream=size >= len(data))
            self.unsent[stream_id] = data[size:]

    def _note(self, event):
        if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
            self.responses[event.stream_id].headers |= dict(event.headers)
        elif isinstance(event, h2.events.DataReceived):
            self.responses[event.stream_id].data += event.data
            self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.StreamEnded):
            self.responses[event.stream_id].ended = True


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({SettingCodes.INITIAL_WINDOW_SIZE: 1}, [1, 3]),
        ({SettingCodes.INITIAL_WINDOW_SIZE: 1000}, [5000, 1, 700]),
        ({SettingCodes.INITIAL_WINDOW_SIZE: 16 * MIB}, [90_000, 1, 40_000, 511, 512, 513]),
        ({SettingCodes.HEADER_TABLE_SIZE: 0, SettingCodes.MAX_FRAME_SIZE: MIB}, [1, 3000]),
    ],
    ids=["one byte", "stream window", "connection window", "no header table"],
)
def test_calls_larger_than_the_windows_pass_both_ways(impatient, settings, sizes):
    with Peer(impatient, greet=False) as unused:
        client = StrictClient(unused.socket, settings)
        responses = [client.start(score(rows)) for rows in sizes]
        client.wait(*responses)
    for response, rows in zip(responses, sizes, strict=True):
        assert_scored(response, rows)


def test_an_answer_follows_a_window_that_settings_shrink_below_0_and_reopen(impatient):
    def set_window(size):
        return hf.SettingsFrame(settings={SettingCodes.INITIAL_WINDOW_SIZE: size})

    with Peer(impatient, window=100) as peer:
        response = peer.responses[stream_id := peer.start("Score", score(100))]
        peer.read_until(lambda: response.data)
        peer.send(set_window(40), hf.WindowUpdateFrame(stream_id, 70))
        peer.read_until(lambda: len(response.data) > 100)
        peer.ping()
        assert len(response.data) == 110
        peer.send(set_window(MIB))
        assert_scored(peer.wait(stream_id), 100)


def test_a_stream_with_a_closed_window_holds_up_no_other(impatient):
    with Peer(impatient, window=1000) as peer:
        blocked = peer.start("Score", score(1000))
        peer.read_until(lambda: peer.responses[blocked].data)
        assert_serves(peer)
        peer.send(hf.WindowUpdateFrame(blocked, MIB))
        assert_scored(peer.wait(blocked), 1000)


def test_data_beyond_the_granted_window_resets_only_its_stream(impatient):
    """Two unread answers make the server stop reading the stream, and so stop granting window."""

    def sampled():
        return impatient.metric("probserve_rows_total", method="sample")

    before = sampled()
    with Peer(impatient, window=0) as peer:
        stream_id = peer.open("Multiplex")
        calls = [{"id": i, "sample": {"model": "mix", "n": 90_000}} for i in range(2)]
        peer.write(stream_id, framed(pb.MultiplexRequest(calls=calls)), end=False)
        wait_for(lambda: sampled() == before + 180_000)
        peer.send(*[hf.DataFrame(stream_id, bytes(FRAME_BYTES))] * 100)
        assert peer.wait(stream_id).reset == ErrorCodes.FLOW_CONTROL_ERROR
        peer.send(hf.SettingsFrame(settings={SettingCodes.INITIAL_WINDOW_SIZE: MIB}))
        assert_serves(peer)


# Framing


def test_padding_priority_and_unknown_frames_change_nothing(peer):
    headers, data = peer.headers_frame("Score"), framed(score(3))
    headers.flags.add("PADDED"), headers.flags.add("PRIORITY")
    headers.pad_length, headers.stream_weight, headers.exclusive = 200, 255, True
    peer.send(
        hf.PriorityFrame(99, depends_on=1),
        headers,
        raw_frame(0xEE, 0xFF, 1, b"an extension"),
        hf.DataFrame(1, data[:3], pad_length=255, flags=["PADDED"]),
        hf.DataFrame(1, b"", pad_length=9, flags=["PADDED"]),
        hf.SettingsFrame(settings={0xF0: 1}),
        hf.DataFrame(1, data[3:], pad_length=0, flags=["PADDED"]),
        hf.DataFrame(1, b"", flags=["END_STREAM"]),
    )
    assert_scored(peer.wait(1), 3)


def test_padding_is_given_back_to_the_window(peer):
    stream_id, data = peer.open("Score"), framed(score(1000))
    response = peer.responses[stream_id]
    for start in range(0, len(data), 8):  # A megabyte with the padding, which is two windows.
        peer.read_until(lambda: peer.window(stream_id) >= 264)
        peer.send(
            hf.DataFrame(stream_id, data[start : start + 8], pad_length=255, flags=["PADDED"])
        )
        response.granted -= 264
    assert_scored(peer.wait(stream_id), 1000)


@pytest.mark.parametrize(("filler", "piece"), [(0, 1), (20_000, FRAME_BYTES)])
def test_a_header_block_may_be_continued(peer, filler, piece):
    block = peer.encoder.encode(request_headers("Score", filler="x" * filler), huffman=False)
    first, *rest = [block[start : start + piece] for start in range(0, len(block), piece)]
    peer.send(
        hf.HeadersFrame(1, first),
        *[hf.ContinuationFrame(1, part) for part in rest],
        hf.ContinuationFrame(1, b"", flags=["END_HEADERS"]),
        last_data(1, score()),
    )
    assert_scored(peer.wait(1))


def test_a_whole_connection_may_arrive_a_byte_at_a_time(impatient, peer):
    with Peer(impatient, greet=False) as slow:
        frames = [hf.SettingsFrame(), slow.headers_frame("Score"), last_data(1, score(2))]
        for byte in PREFACE + b"".join(frame.serialize() for frame in frames):
            slow.send(bytes([byte]))
            peer.ping()  # By now the server has read that byte by itself.
        assert_scored(slow.wait(1), 2)


@pytest.mark.parametrize("piece", [1, 7, FRAME_BYTES])
def test_messages_need_not_line_up_with_frames(peer, piece):
    requests = [pb.MultiplexRequest(calls=[{"id": i, "score": score(i)}]) for i in (1, 2, 3)]
    data, stream_id = b"".join(map(framed, [*requests, b""])), peer.open("Multiplex")
    peer.send(*[hf.DataFrame(stream_id, data[i : i + piece]) for i in range(0, len(data), piece)])
    peer.send(hf.DataFrame(stream_id, flags=["END_STREAM"]))
    response = peer.wait(stream_id)
    replies = [r for message in response.messages(pb.MultiplexResponse) for r in message.replies]
    assert (response.code, sorted(reply.id for reply in replies)) == ("OK", [1, 2, 3])
    for reply in replies:
        assert_allclose(np.frombuffer(reply.score.log_prob.data), LOG_PROBS[: reply.id])


@pytest.mark.parametrize("data", [b"", b"\0\0", prefix(10) + b"short", framed(b"\xff\xff")])
def test_a_request_that_is_cut_short_or_garbled_is_an_invalid_argument(peer, data):
    peer.send(hf.DataFrame(stream_id := peer.open("Score"), data, flags=["END_STREAM"]))
    assert peer.wait(stream_id).code == "INVALID_ARGUMENT"
    assert_serves(peer)


# Header compression

NEWEST_ENTRY = b"\xbe"  # Index 62, the first after the static table.


def call_with_block(peer, block, message=b""):
    stream_id = peer.new_id()
    peer.send(
        hf.HeadersFrame(stream_id, block, flags=["END_HEADERS"]), last_data(stream_id, message)
    )
    return stream_id


def block_with_path(path_bytes):
    method, scheme, _, *rest = request_headers("")
    return literals([method, scheme]) + path_bytes + literals(rest)


def adding_path(name):
    return block_with_path(hpack.Encoder().encode([(":path", f"/no/{name}")]))


def path_asked_for(peer, block):
    """The refusal of an unknown method names it, and so shows how the block was read."""
    return peer.wait(call_with_block(peer, block)).details.split("'")[1].removeprefix("/no/")


def test_the_same_block_means_something_else_once_the_table_has_changed(peer):
    by_index = block_with_path(NEWEST_ENTRY)
    for name in ("a", "b", "a", "a", "b"):
        assert path_asked_for(peer, adding_path(name)) == name
        assert [path_asked_for(peer, by_index) for _ in range(2)] == [name] * 2


def test_a_repeated_block_adds_to_the_table_each_time(peer):
    for name in "abb":
        path_asked_for(peer, adding_path(name))
    assert [path_asked_for(peer, block_with_path(bytes([0xBE + i]))) for i in range(3)] == [*"bba"]


def test_the_trailers_of_a_stream_that_has_ended_still_change_the_table(peer):
    path_asked_for(peer, adding_path("a"))
    assert path_asked_for(peer, block_with_path(NEWEST_ENTRY)) == "a"
    peer.send(hf.HeadersFrame(1, adding_path("b"), flags=["END_HEADERS", "END_STREAM"]))
    assert path_asked_for(peer, block_with_path(NEWEST_ENTRY)) == "b"


@pytest.mark.parametrize("resizes", [b"\x20", b"\x20\x3f\xe1\x1f"], ids=["to 0", "to 0 and back"])
def test_a_block_that_was_good_is_an_error_once_the_table_is_emptied(peer, resizes):
    emptying, by_index = resizes + literals(request_headers("/no/x")), block_with_path(NEWEST_ENTRY)
    if len(resizes) > 1:
        path_asked_for(peer, emptying)
    path_asked_for(peer, adding_path("a"))
    assert path_asked_for(peer, by_index) == "a"
    assert path_asked_for(peer, emptying) == "x"
    call_with_block(peer, by_index)
    peer.read_to_the_end()
    assert peer.goaways[-1].error_code == ErrorCodes.COMPRESSION_ERROR


def test_random_headers_through_a_table_that_keeps_changing_are_read_as_sent(peer):
    rng = np.random.default_rng(0)
    for _ in range(400):
        if rng.random() < 0.03:
            peer.encoder.header_table_size = int(rng.choice([0, 150, 300, 4096]))
        name = f"method-{rng.zipf(2) % 50}"
        assert path_asked_for(peer, peer.encoder.encode(request_headers(f"/no/{name}"))) == name


# Broken connections

OPEN_1 = raw_frame(HEADERS, END_HEADERS, 1, literals(request_headers("Score")))
BEGIN_1 = raw_frame(HEADERS, 0, 1, b"\x83")
BIG_ENTRY = hpack.Encoder().encode([("x", "y" * 4000)], huffman=False)
MALFORMED = {
    ErrorCodes.PROTOCOL_ERROR: {
        "data on stream 0": raw_frame(DATA, 0, 0, b"x"),
        "data on an idle stream": raw_frame(DATA, 0, 5, b"x"),
        "headers on stream 0": raw_frame(HEADERS, END_HEADERS, 0, b"\x83"),
        "headers on an even stream": raw_frame(HEADERS, END_HEADERS, 2, b"\x83"),
        "too much padding in headers": raw_frame(HEADERS, END_HEADERS | PADDED, 1, b"\x09\x83"),
        "too much padding in data": OPEN_1 + raw_frame(DATA, PADDED, 1, b"\x02x"),
        "a continuation of nothing": raw_frame(CONTINUATION, END_HEADERS, 1),
        "a continuation of another stream": BEGIN_1 + raw_frame(CONTINUATION, END_HEADERS, 3),
        "an interrupted header block": BEGIN_1 + raw_frame(PING, 0, 0, bytes(8)),
        "a push from the client": OPEN_1 + raw_frame(PUSH_PROMISE, END_HEADERS, 1, bytes(4)),
        "a reset of an idle stream": raw_frame(RST_STREAM, 0, 7, bytes(4)),
        "a ping on a stream": raw_frame(PING, 0, 1, bytes(8)),
        "settings on a stream": raw_frame(SETTINGS, 0, 1),
        "a window update of 0": raw_frame(WINDOW_UPDATE, 0, 0, bytes(4)),
    },
    ErrorCodes.FRAME_SIZE_ERROR: {
        "a frame of 16 MB": b"\xff\xff\xff" + raw_frame(DATA, 0, 1)[3:],
        "a short ping": raw_frame(PING, 0, 0, bytes(7)),
        "short settings": raw_frame(SETTINGS, 0, 0, bytes(5)),
        "a short reset": OPEN_1 + raw_frame(RST_STREAM, 0, 1, bytes(3)),
        "a long window update": raw_frame(WINDOW_UPDATE, 0, 0, b"\1" * 5),
    },
    ErrorCodes.FLOW_CONTROL_ERROR: {
        "a window that overflows": raw_frame(WINDOW_UPDATE, 0, 0, WIDE_OPEN.to_bytes(4)),
        "too large an initial window": raw_frame(SETTINGS, 0, 0, b"\0\4\x80\0\0\0"),
    },
    ErrorCodes.COMPRESSION_ERROR: {
        "an index beyond the table": raw_frame(HEADERS, END_HEADERS, 1, b"\xc5"),
        "an index of 5000 bytes": raw_frame(HEADERS, END_HEADERS, 1, b"\xff" * 5000 + b"\1"),
        "a string that is cut short": raw_frame(HEADERS, END_HEADERS, 1, b"\x00\x05ab"),
        "bad Huffman code": raw_frame(HEADERS, END_HEADERS, 1, b"\x04\x84\xff\xff\xff\xff"),
        "too large a table": raw_frame(HEADERS, END_HEADERS, 1, b"\x3f\xff\xff\x7f"),
        "a header bomb": raw_frame(HEADERS, END_HEADERS, 1, BIG_ENTRY + NEWEST_ENTRY * 12_000),
    },
    ErrorCodes.ENHANCE_YOUR_CALM: {
        "endless continuations": BEGIN_1 + raw_frame(CONTINUATION, 0, 1, bytes(FRAME_BYTES)) * 3,
    },
}


@pytest.mark.parametrize(
    ("code", "data"),
    [pytest.param(c, data, id=name) for c in MALFORMED for name, data in MALFORMED[c].items()],
)
def test_a_malformed_frame_ends_its_connection_and_no_other(impatient, peer, code, data):
    with Peer(impatient) as broken:
        broken.send(data)
        broken.read_to_the_end()
    assert [goaway.error_code for goaway in broken.goaways] == [code]
    assert_serves(peer)


def test_http_1_is_hung_up_on(impatient, peer):
    with Peer(impatient, greet=False) as old:
        old.send(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        old.read_to_the_end()
    assert [goaway.error_code for goaway in old.goaways] == [ErrorCodes.PROTOCOL_ERROR]
    assert_serves(peer)


@pytest.mark.parametrize("header", [{"content_type": "application/json"}, {":method": "GET"}])
def test_a_request_that_is_not_grpc_gets_415(peer, header):
    assert peer.call("Score", score(), **header).headers == {":status": "415"}
    assert_serves(peer, content_type="application/grpc+proto")


@pytest.mark.parametrize("method", ["Nothing", "/", "/" + "é%" * 1000], ids=["plain", "", "long"])
def test_an_unknown_method_is_unimplemented(peer, method):
    response = peer.call(method, score(90_000))
    assert (response.headers[":status"], response.code) == ("200", "UNIMPLEMENTED")
    assert_serves(peer)


@pytest.mark.parametrize("how", ["reset", "disconnect"])
def test_a_caller_that_leaves_cancels_its_call(impatient, peer, how):
    def cancelled():
        return impatient.metric("probserve_errors_total", model="lm", code="Canceled")

    before = cancelled()
    stream_id = peer.start("StreamSample", pb.StreamSampleRequest(sample=LONG_TEXT))
    peer.read_until(lambda: peer.responses[stream_id].data)
    if how == "reset":
        peer.send(hf.RstStreamFrame(stream_id, ErrorCodes.CANCEL))
    else:
        peer.socket.close()
    wait_for(lambda: cancelled() == before + 1)


# Floods


def send_unread(peer, frame, most):
    """Repeats a frame and reads nothing. Returns the bytes that the server took."""
    burst, sent = frame * (MIB // len(frame)), 0
    peer.socket.settimeout(0.5)
    with suppress(TimeoutError, ConnectionError):
        while sent < most:
            peer.socket.sendall(burst)
            sent += len(burst)
    return sent


@pytest.mark.parametrize(
    "frame", [raw_frame(PING, 0, 0, bytes(8)), raw_frame(SETTINGS, 0, 0)], ids=["ping", "settings"]
)
def test_a_flood_whose_acknowledgements_go_unread_is_not_read_either(impatient, peer, frame):
    memory = PeakMemory(impatient)
    with Peer(impatient, receive_buffer=4096) as flooder:
        flooder.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        assert send_unread(flooder, frame, most=64 * MIB) < 64 * MIB
        assert_serves(peer)
    assert memory.growth < 24 * MIB


def test_a_flood_of_calls_that_are_reset_at_once_leaves_nothing_behind(impatient, peer):
    memory, block, data = PeakMemory(impatient), OPEN_1[9:], framed(score(2))
    with Peer(impatient) as flooder:
        for _ in range(5):
            for stream_id in [flooder.new_id() for _ in range(1000)]:
                flooder.send(
                    raw_frame(HEADERS, END_HEADERS, stream_id, block),
                    raw_frame(DATA, 1, stream_id, data),
                    hf.RstStreamFrame(stream_id, ErrorCodes.CANCEL),
                )
            assert_serves(peer)
        assert_serves(flooder)
    assert memory.growth < 8 * MIB


def test_streams_beyond_the_announced_number_are_refused_until_one_ends(peer):
    most, block = peer.settings[SettingCodes.MAX_CONCURRENT_STREAMS], request_headers("Multiplex")
    ids, block = [peer.new_id() for _ in range(most + 1)], literals(block)
    peer.send(*[raw_frame(HEADERS, END_HEADERS, stream_id, block) for stream_id in ids])
    assert peer.wait(ids[-1]).reset == ErrorCodes.REFUSED_STREAM
    assert list(peer.responses) == ids[-1:]
    peer.send(hf.RstStreamFrame(ids[0], ErrorCodes.CANCEL))
    assert_serves(peer)

"""gRPC over HTTP/2: compressed messages, deadlines, stalls, tokens and ageing."""

import gzip
import time
import zlib
from contextlib import ExitStack

import pytest
from h2.errors import ErrorCodes
from hyperframe import frame as hf

from probserve.v1 import inference_pb2 as pb
from probserve.v1 import models_pb2
from tests.edge.calls import (
    LONG_TEXT,
    MAX_MESSAGE_BYTES,
    assert_scored,
    assert_serves,
    score,
)
from tests.support.http2 import (
    END_HEADERS,
    HEADERS,
    Peer,
    framed,
    literals,
    prefix,
    raw_frame,
    request_headers,
)
from tests.support.memory import MIB, PeakMemory, wait_until_nothing_is_held
from tests.support.server import wait_for

pytestmark = pytest.mark.slow

TOKEN = {"authorization": "Bearer sesame"}


# Message compression


@pytest.mark.parametrize("rows", [1, 50_000])
@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_request_is_read(peer, name, pack, rows):
    packed = pack(score(rows).SerializeToString())
    assert_scored(peer.call("Score", packed, compressed=True, grpc_encoding=name), rows)
    assert_serves(peer, grpc_encoding=name)


PLAIN = score().SerializeToString()


@pytest.mark.parametrize(
    ("encoding", "data", "code"),
    [
        ("identity", gzip.compress(PLAIN), "INVALID_ARGUMENT"),
        ("gzip", PLAIN, "INVALID_ARGUMENT"),
        ("gzip", gzip.compress(PLAIN)[:-4], "INVALID_ARGUMENT"),
        ("gzip", gzip.compress(PLAIN) + b"and more", "INVALID_ARGUMENT"),
        ("snappy", PLAIN, "UNIMPLEMENTED"),
    ],
    ids=["undeclared", "not gzip", "cut short", "with more behind it", "unknown"],
)
def test_compression_that_cannot_be_undone_is_refused(peer, encoding, data, code):
    response = peer.call("Score", data, compressed=True, grpc_encoding=encoding)
    assert response.code == code
    if code == "UNIMPLEMENTED":
        assert "gzip" in response.headers["grpc-accept-encoding"].split(",")


def test_a_compression_bomb_is_not_unpacked_beyond_the_message_limit(impatient, peer):
    packer = zlib.compressobj()
    first, more = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    memory = PeakMemory(impatient)
    response = peer.call("Score", first + more * 999, compressed=True, grpc_encoding="deflate")
    assert (response.code, "--max-message-bytes" in response.details) == (
        "RESOURCE_EXHAUSTED",
        True,
    )
    assert memory.growth < 3 * MAX_MESSAGE_BYTES


def test_a_message_over_the_limit_is_refused_by_its_prefix_alone(peer):
    peer.write(stream_id := peer.open("Score"), prefix(2**32 - 1), end=False)
    response = peer.wait(stream_id)
    assert (response.code, response.granted) == ("RESOURCE_EXHAUSTED", -5)
    assert "--max-message-bytes" in response.details


# Deadlines and stalls


@pytest.mark.parametrize("timeout", ["1H", "1M", "30S", "30000m", "30000000u"])
def test_a_call_within_its_timeout_is_answered(peer, timeout):
    assert_serves(peer, grpc_timeout=timeout)


@pytest.mark.parametrize("timeout", ["0S", "20m", "20000u", "20000000n"])
def test_a_timeout_ends_a_call_whose_request_never_comes(peer, timeout):
    assert peer.wait(peer.open("Score", grpc_timeout=timeout)).code == "DEADLINE_EXCEEDED"


def test_a_timeout_ends_a_call_that_is_running(peer):
    assert peer.call("Sample", LONG_TEXT, grpc_timeout="20m").code == "DEADLINE_EXCEEDED"


def test_senders_that_stall_lose_their_rpcs_and_an_idle_stream_does_not(impatient, peer):
    idle, silent = peer.open("Multiplex"), peer.open("Score")
    halfway = [peer.open("Score"), peer.open("Multiplex")]
    for stream_id in halfway:
        peer.write(stream_id, prefix(MIB) + bytes(1000), end=False)
    for response in map(peer.wait, [silent, *halfway]):
        assert response.code == "RESOURCE_EXHAUSTED"
        assert "stopped sending" in response.details
    wait_until_nothing_is_held(impatient)
    peer.write(idle, framed(pb.MultiplexRequest(calls=[{"score": score()}])))
    assert peer.wait(idle).code == "OK"


@pytest.mark.parametrize(
    "reader", [{"window": 1000}, {"receive_buffer": 4096}], ids=["no window", "no reading"]
)
def test_a_reader_that_stalls_loses_its_answers_and_keeps_its_connection(impatient, reader):
    before = impatient.metric("probserve_stalled_rpcs_total")
    with Peer(impatient, **reader) as peer:
        ids = [peer.start("Sample", pb.SampleRequest(model="mix", n=90_000)) for _ in range(3)]
        wait_for(lambda: impatient.metric("probserve_stalled_rpcs_total") > before)
        wait_until_nothing_is_held(impatient)
        response = peer.wait(ids[-1])
        assert response.code == "RESOURCE_EXHAUSTED"
        assert "stopped reading" in response.details
        assert_serves(peer)


def test_a_stream_that_keeps_the_server_busy_has_not_stalled(peer):
    """The server takes longer than --stall-timeout to get through this one message."""
    call = pb.MultiplexRequest(calls=[{"score": {"model": "nobody"}}]).SerializeToString()
    response = peer.call("Multiplex", call * 60_000)
    assert response.code == "OK", response.details
    assert sum(len(m.replies) for m in response.messages(pb.MultiplexResponse)) == 60_000


# Tokens and ageing


@pytest.mark.parametrize("method", ["Score", "Multiplex", "ListModels"])
@pytest.mark.parametrize("header", [{}, {"authorization": "Bearer wrong"}], ids=["none", "wrong"])
def test_a_call_without_a_token_is_refused_before_its_message_is_asked_for(guarded, method, header):
    with Peer(guarded) as peer:
        peer.send(peer.headers_frame(method, **header), hf.DataFrame(1, prefix(8 * MIB)))
        peer.ping()
        response = peer.responses[1]
    assert (response.code, response.granted) == ("UNAUTHENTICATED", 0)
    assert response.reset == ErrorCodes.NO_ERROR


def test_a_token_counts_only_for_the_call_that_carries_it(guarded):
    with Peer(guarded) as peer:
        for header, code in [(TOKEN, "OK"), ({}, "UNAUTHENTICATED")] * 3:
            assert peer.call("GetStats", models_pb2.GetStatsRequest(), **header).code == code


def test_an_old_connection_is_given_up_in_two_steps_that_lose_no_call(guarded):
    with Peer(guarded) as peer:
        early = peer.open("Score", **TOKEN)
        peer.read_until(lambda: peer.goaways and peer.pings)
        in_flight = peer.open("Score", **TOKEN)  # As if sent before the GOAWAY had arrived.
        peer.send(hf.PingFrame(0, peer.pings[0], flags=["ACK"]))
        peer.read_until(lambda: len(peer.goaways) == 2)
        steps = [(goaway.last_stream_id, goaway.error_code) for goaway in peer.goaways]
        assert steps == [(2**31 - 1, ErrorCodes.NO_ERROR), (in_flight, ErrorCodes.NO_ERROR)]
        assert peer.call("Score", score(), **TOKEN).reset == ErrorCodes.REFUSED_STREAM
        for stream_id in (early, in_flight):
            peer.write(stream_id, framed(score(20_000)))
            assert_scored(peer.wait(stream_id), 20_000)


def test_a_connection_does_not_age_out_before_its_health_check(guarded):
    with Peer(guarded) as peer:
        time.sleep(0.7)  # Twice its age.
        peer.start("/grpc.health.v1.Health/Watch", b"")
        peer.ping()
        assert not peer.goaways
        assert_scored(peer.call("Score", score(), **TOKEN))
        peer.read_until(lambda: peer.goaways)


def test_health_watchers_without_a_token_cannot_crowd_out_callers_with_one(guarded):
    block = literals(request_headers("/grpc.health.v1.Health/Watch"))
    with ExitStack() as stack:
        for _ in range(30):
            watcher = stack.enter_context(Peer(guarded))
            watcher.send(*[raw_frame(HEADERS, END_HEADERS, 1 + 2 * i, block) for i in range(4000)])
            watcher.ping()
        assert ErrorCodes.REFUSED_STREAM in {r.reset for r in watcher.responses.values()}
        with Peer(guarded) as peer:
            assert peer.call("/grpc.health.v1.Health/Check", b"").code == "OK"
            for stream_id in [peer.start("Score", score(), **TOKEN) for _ in range(500)]:
                assert_scored(peer.wait(stream_id))

"""Whatever callers send, the server takes in no more than its limits allow, and says why."""

import base64
import zlib
from collections import Counter

import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2, status_pb2

from probserve import Client, Error
from probserve.v1 import inference_pb2 as pb
from probserve_server.server.config import DEMO
from tests.support.http2 import MODEL_INFER, SERVICE, Peer, prefix
from tests.support.memory import MIB, PeakMemory, wait_until_nothing_is_held
from tests.support.server import Server, cli
from tests.support.synthetic import Mixture

pytestmark = pytest.mark.slow

WIDTH = 300
BUDGET = 256 * MIB


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intake")
    source = Mixture.random("diagonal", components=2, width=WIDTH).write(folder / "m.json")
    names = ",".join(f"c{column}" for column in range(WIDTH))
    cli("import", "mixture", source, "--to", folder / "models/broad", "--columns", names)
    flags = ("--model", f"lm={DEMO / 'lm'}", "--max-total-bytes", BUDGET)
    with Server("--models", folder / "models", *flags) as started:
        started.idle_bytes = started.resident_bytes()
        yield started


@pytest.fixture
def bounded(running):
    yield running
    wait_until_nothing_is_held(running)
    assert [entry for entry in running.log() if entry["level"] == "error"] == []


def field(number, body):
    """A field of the wire format, so that millions of them need no objects here."""
    size, length = len(body), bytearray()
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + body


def status_of(response):
    """Read with Google's own classes."""
    text = response.headers["grpc-status-details-bin"]
    status = status_pb2.Status.FromString(base64.b64decode(text + "=" * (-len(text) % 4)))
    info = error_details_pb2.ErrorInfo()
    assert status.details[0].Unpack(info)
    return status, info


@pytest.mark.parametrize("connections", [1, 12])
def test_a_burst_of_large_calls_stays_within_the_budget(bounded, connections):
    rows = {"dtype": "DATA_TYPE_FLOAT64", "shape": [10_000, WIDTH], "data": bytes(80_000 * WIDTH)}
    request = pb.ScoreRequest(model="broad", values={"tensor": rows}).SerializeToString()
    own_socket = [("grpc.use_local_subchannel_pool", 1)]
    channels = [grpc.insecure_channel(bounded.address, own_socket) for _ in range(connections)]
    memory = PeakMemory(bounded)
    calls = [
        channels[index % connections].unary_unary(SERVICE + "Score").future(request, timeout=60)
        for index in range(36)
    ]
    codes = Counter(call.code().name for call in calls)
    for channel in channels:
        channel.close()
    assert 36 * len(request) > 3 * BUDGET
    assert memory.growth <= BUDGET
    assert memory.peak <= bounded.idle_bytes + BUDGET  # What earlier bursts left counts too.
    assert codes.keys() <= {"OK", "RESOURCE_EXHAUSTED"}
    assert codes["OK"] > 0


MANY = 2_000_000
LM, BROAD = field(1, b"lm"), field(1, b"broad")
TINY_ROWS = field(2, field(3, field(1, field(1, b"\x05")) * MANY))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("Score", LM + TINY_ROWS),
        ("Score", LM + field(2, field(2, field(1, b"") * MANY))),
        ("Score", LM + field(2, field(3, field(1, field(1, b"\x05" * 10 * MANY))))),
        ("Score", BROAD + field(2, field(4, field(1, b"") * MANY))),
        (MODEL_INFER, BROAD + field(5, b"") * MANY),
    ],
    ids=["token rows", "texts", "one long row", "columns", "input tensors"],
)
def test_millions_of_tiny_things_are_refused_before_they_are_objects(bounded, method, message):
    memory = PeakMemory(bounded)
    with Peer(bounded) as peer:
        response = peer.call(method, message)
    assert status_of(response)[1].reason == "CALL_TOO_LARGE"
    assert memory.growth < 3 * len(message) + 24 * MIB


def test_a_multiplexed_call_of_millions_of_rows_fails_alone(bounded):
    score = pb.MultiplexRequest.Call.DESCRIPTOR.fields_by_name["score"].number
    huge = pb.MultiplexRequest.Call(id=7).SerializeToString() + field(score, LM + TINY_ROWS)
    small = pb.MultiplexRequest(calls=[{"id": 8, "sample": {"model": "broad"}}])
    with Peer(bounded) as peer:
        response = peer.call("Multiplex", field(1, huge) + small.SerializeToString())
    replies = [r for message in response.messages(pb.MultiplexResponse) for r in message.replies]
    assert {reply.id: reply.error.info.reason for reply in replies} == {7: "CALL_TOO_LARGE", 8: ""}


@pytest.mark.parametrize("rows", [100_000, 1_000_000])
def test_one_named_column_is_not_widened_before_its_call_is_refused(bounded, rows):
    column = {"name": "c0", "tensor": {"dtype": "DATA_TYPE_FLOAT32", "data": bytes(4 * rows)}}
    column["tensor"]["shape"] = [rows]
    request = pb.SampleRequest(model="broad", given={"columns": {"columns": [column]}})
    memory = PeakMemory(bounded)
    with Peer(bounded) as peer:
        assert status_of(peer.call("Sample", request))[1].reason == "CALL_TOO_LARGE"
    assert memory.growth < 32 * MIB < 8 * rows * WIDTH


def test_a_status_carries_its_cause_as_googles_error_info(bounded):
    with Peer(bounded) as peer:
        response = peer.call("Sample", pb.SampleRequest(model="lm", n=100_001, max_tokens=1))
    status, info = status_of(response)
    assert (status.code, status.message) == (8, response.details)
    assert (info.domain, info.reason) == ("probserve", "CALL_TOO_LARGE")
    limit = {"size": "100001", "unit": "tokens", "limit": "100000", "flag": "--max-call-rows"}
    assert dict(info.metadata) == limit


def test_the_client_gives_the_field_and_row_at_fault(bounded, multiplex):
    rows = np.zeros((3, WIDTH))
    rows[2, 5] = np.inf
    with Client(bounded.address, multiplex=multiplex) as client, pytest.raises(Error) as caught:
        client.score("broad", rows)
    assert caught.value.reason == "INVALID_INPUT"
    assert caught.value.details == {"field": "values", "row": 2}


def test_other_calls_are_answered_while_a_large_message_is_measured(bounded):
    column = field(1, field(1, b"c0") + field(3, field(1, b"") * 90_000))
    with Peer(bounded) as peer:
        large = peer.start("Score", BROAD + field(2, field(4, column * 28)))
        assert peer.call("Sample", pb.SampleRequest(model="broad")).code == "OK"
        assert not peer.responses[large].ended
        assert status_of(peer.wait(large))[1].reason == "CALL_TOO_LARGE"


def test_a_call_that_needs_an_idle_server_is_answered_on_a_stream_too(bounded):
    rows = {"dtype": "DATA_TYPE_FLOAT64", "shape": [22_000, WIDTH], "data": bytes(176_000 * WIDTH)}
    request = pb.MultiplexRequest(calls=[{"score": {"model": "broad", "values": {"tensor": rows}}}])
    with Peer(bounded) as peer:
        (message,) = peer.call("Multiplex", request).messages(pb.MultiplexResponse)
    assert len(message.replies[0].score.log_prob.data) == 8 * 22_000, message.replies[0].error


def test_a_query_is_never_large(bounded):
    with Peer(bounded) as peer:
        response = peer.call("GetModel", b"\x78\x01" * MANY)
    assert status_of(response)[1].reason == "CALL_TOO_LARGE"


def test_an_inflated_message_needs_the_room_of_a_plain_one(bounded):
    rows = {"dtype": "DATA_TYPE_FLOAT64", "shape": [22_000, WIDTH], "data": bytes(176_000 * WIDTH)}
    request = pb.ScoreRequest(model="nobody", values={"tensor": rows}).SerializeToString()
    packed = zlib.compress(request, 1)
    with Peer(bounded) as holder, Peer(bounded) as peer:
        holder.write(holder.open("Score"), prefix(60 * MIB), end=False)
        holder.ping()
        response = peer.call("Score", packed, compressed=True, grpc_encoding="deflate")
    assert status_of(response)[1].reason == "QUEUE_FULL"

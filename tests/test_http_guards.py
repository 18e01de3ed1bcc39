"""Over HTTP as over gRPC: tokens, budgets, time limits, cancellation and draining."""

import gzip
import json
import select
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from probserve_server.server.config import DEMO
from tests.support import http
from tests.support.memory import MIB, PeakMemory, wait_until_nothing_is_held
from tests.support.server import Server, wait_for

pytestmark = pytest.mark.slow

TOKEN = {"Authorization": "Bearer sesame"}
PAGE = "https://app.example.com"
MAX_MESSAGE_BYTES, BUDGET = 16 * MIB, 128 * MIB
SCORE, SAMPLE, WRITE = "/v1/models/iris/score", "/v1/models/iris/sample", "/v1/models/lm/sample"
LONG_TEXT = {"n": 40, "max_tokens": 2000, "temperature": 1000, "seed": 1}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    tokens = tmp_path_factory.mktemp("http") / "tokens"
    tokens.write_text("ada sesame\n")
    flags = ["--model", f"lm={DEMO / 'lm'}", "--model", f"iris={DEMO / 'iris'}", "--tokens", tokens]
    flags += ["--max-message-bytes", MAX_MESSAGE_BYTES, "--max-total-bytes", BUDGET]
    flags += ["--stall-timeout", 2, "--max-connection-age", 1, "--http-origin", f"{PAGE}/"]
    with Server(*flags, "--drain-delay", 0.3, "--drain-timeout", 120) as started:
        yield started


@pytest.fixture
def guarded(running):
    yield running
    if running.process.poll() is None:
        wait_until_nothing_is_held(running)
    assert [entry for entry in running.log() if entry["level"] != "info"] == []
    assert "sesame" not in running.stderr.read_text()


def call(server, path, body=None, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return http.request(server, path, body, TOKEN | named)


def outcome(reply):
    return reply.status, reply.error["reason"]


def failures(server, code):
    return server.metric("probserve_errors_total", model="lm", code=code)


def read_to_the_end(peer):
    data = bytearray()
    with suppress(ConnectionResetError):
        while piece := peer.recv(1 << 20):
            data += piece
    return data


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer sesam\xe9"}])
def test_every_route_but_the_probes_needs_a_token(guarded, headers):
    for path, operations in call(guarded, "/openapi.json").json["paths"].items():
        ((method, operation),) = operations.items()
        target = path.format(model="iris", version=1)
        reply = http.request(guarded, target, None, headers, method.upper())
        assert bool(operation["security"]) == ("/health/" not in path)
        wanted = (401, "Bearer") if operation["security"] else (200, None)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == wanted


def test_a_known_caller_is_billed(guarded):
    call(guarded, SAMPLE, {})
    before = guarded.metric("probserve_caller_rows_total", caller="ada")
    assert call(guarded, SAMPLE, {"n": 5}).status == 200
    assert guarded.metric("probserve_caller_rows_total", caller="ada") == before + 5


@pytest.mark.parametrize(
    ("size", "headers", "wanted"),
    [
        (1000, {}, (401, "UNAUTHENTICATED")),
        (2 * MAX_MESSAGE_BYTES, TOKEN, (413, "CALL_TOO_LARGE")),
        (1000, TOKEN | {"Content-Encoding": "zstd"}, (415, "UNIMPLEMENTED")),
    ],
)
def test_a_body_that_will_be_refused_is_not_asked_for(guarded, size, headers, wanted):
    with http.open_socket(
        guarded, http.head(SCORE, size, Expect="100-continue", **headers)
    ) as peer:
        assert peer.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 %d" % wanted[0]
        reply = http.read_reply(peer)
    assert (outcome(reply), reply.headers["Connection"]) == (wanted, "close")


def test_a_body_is_asked_for_once_there_is_room(guarded):
    start = http.head(SAMPLE, MAX_MESSAGE_BYTES, Expect="100-continue", **TOKEN)
    with ExitStack() as stack:
        peers = [stack.enter_context(http.open_socket(guarded, start)) for _ in range(8)]
        wait_for(lambda: guarded.metric("probserve_held_bytes") >= 4 * MAX_MESSAGE_BYTES)
        assert call(guarded, SAMPLE, {}).status == 200
        asked = select.select(peers, [], [], 0)[0]
        assert len(asked) == 4
        for peer in asked:
            assert peer.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
            peer.close()
        (last, *_) = (peer for peer in peers if peer not in asked)
        assert last.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"


@pytest.mark.parametrize("headers", [{}, TOKEN], ids=["no token", "token"])
def test_a_burst_of_large_bodies_stays_within_the_budget(guarded, headers):
    body = json.dumps({"values": [[1 / 3] * 4] * 35_000}).encode().ljust(MAX_MESSAGE_BYTES)
    memory = PeakMemory(guarded)
    with ThreadPoolExecutor(24) as pool:
        calls = [pool.submit(http.request, guarded, SCORE, body, headers) for _ in range(24)]
        statuses = Counter(reply.result().status for reply in calls)
    assert memory.growth <= (BUDGET if headers else 32 * MIB)
    assert statuses.keys() - {429} == {200 if headers else 401}


@pytest.mark.parametrize("headers", [{}, TOKEN], ids=["no token", "token"])
def test_many_connections_that_all_send_at_once_take_little_and_each_is_told(guarded, headers):
    """The server is stopped meanwhile, so that it finds every socket full in one turn."""
    start, memory = http.head(SCORE, MAX_MESSAGE_BYTES, **headers), PeakMemory(guarded)
    with ExitStack() as stack:
        peers = [stack.enter_context(http.open_socket(guarded)) for _ in range(800)]
        assert call(guarded, SAMPLE, {}).status == 200
        guarded.process.send_signal(signal.SIGSTOP)
        try:
            for peer in peers:
                peer.send(start + b" " * 100_000, socket.MSG_DONTWAIT)
        finally:
            guarded.process.send_signal(signal.SIGCONT)
        statuses = {http.read_reply(peer).status for peer in peers}
    assert statuses == ({408, 429} if headers else {401})
    assert memory.growth < 48 * MIB


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (lambda: b" " * (2 * MAX_MESSAGE_BYTES), {}),
        (lambda: iter([b" " * MIB] * 24), {}),
        (lambda: gzip.compress(bytes(300 * MIB), 1), {"Content_Encoding": "gzip"}),
        (lambda: b'{"values": [%b[]]}' % (b"[1]," * 3_000_000), {}),
        (lambda: b'{"values": [%b""]}' % (b'"a",' * 3_000_000), {}),
        (lambda: b'{"values": [%b1]}' % (b"1," * 6_000_000), {}),
        (lambda: b"[" * 12_000_000, {}),
    ],
    ids=["announced", "chunked", "compressed", "tiny rows", "texts", "numbers", "nesting"],
)
def test_too_much_is_refused_before_it_is_objects(guarded, body, headers):
    memory = PeakMemory(guarded)
    assert outcome(call(guarded, SCORE, body(), **headers)) == (413, "CALL_TOO_LARGE")
    assert memory.growth < 3 * MAX_MESSAGE_BYTES


def test_callers_that_send_slowly_are_told_so_and_hold_nobody_up(guarded):
    starts = [b"POST /v1/models/iris/score HTTP/1.1\r\nX-Slow: ", http.head(SCORE, 9000, **TOKEN)]
    with ExitStack() as stack:
        silent, *peers = (stack.enter_context(http.open_socket(guarded, s)) for s in [b"", *starts])
        waiting = set(peers)

        def trickle():
            assert call(guarded, SAMPLE, {}).status == 200
            for peer in select.select(waiting, [], [], 0.1)[0]:
                assert outcome(http.read_reply(peer)) == (408, "CALLER_STALLED")
                waiting.remove(peer)
            for peer in waiting:
                peer.sendall(b" ")
            return not waiting

        wait_for(trickle)
        assert read_to_the_end(silent) == b""


def test_headers_without_end_are_refused(guarded):
    lines = b"".join(b"X-%d: %b\r\n" % (index, b"x" * 8000) for index in range(20))
    with http.open_socket(guarded, b"GET /v1/models HTTP/1.1\r\n" + lines) as peer:
        assert outcome(http.read_reply(peer)) == (431, "HEADERS_TOO_LARGE")


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01\x02\x00\x01",
        b"GET / HTTP/1.1\r\nAuthorization : Bearer sesame\r\n\r\n",
        http.head(SCORE, None, Transfer_Encoding="chunked", **TOKEN) + b"zz\r\n",
        http.head(SCORE, 2, Transfer_Encoding="chunked", **TOKEN) + b"0\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ],
    ids=["TLS", "a bad header", "a bad chunk", "two lengths", "gRPC"],
)
def test_what_is_not_http_is_refused_and_not_logged(guarded, data):
    with http.open_socket(guarded, data) as peer:
        assert outcome(http.read_reply(peer)) == (400, "INVALID_INPUT")


def test_a_bad_chunk_that_comes_late_is_not_taken_for_a_stall(guarded):
    start = http.head(SCORE, None, Transfer_Encoding="chunked", Expect="100-continue", **TOKEN)
    with http.open_socket(guarded, start) as peer:
        assert peer.recv(100).startswith(b"HTTP/1.1 100")
        peer.sendall(b"zz\r\n")
        assert outcome(http.read_reply(peer)) == (400, "INVALID_INPUT")


def test_a_caller_that_stops_reading_loses_its_answer_and_can_tell(guarded):
    stalled = guarded.metric("probserve_stalled_rpcs_total")
    with http.start_call(guarded, SAMPLE, {"n": 100_000}, 4096, **TOKEN) as peer:
        wait_for(lambda: guarded.metric("probserve_stalled_rpcs_total") == stalled + 1)
        wait_until_nothing_is_held(guarded)
        data = read_to_the_end(peer)
    assert data.startswith(b"HTTP/1.1 200") and b"chunked" in data
    assert not data.endswith(b"0\r\n\r\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_cancels_its_call(guarded, stream):
    cancelled, started = failures(guarded, "Canceled"), guarded.metric("probserve_requests_total")
    left = guarded.metric("probserve_http_responses_total", status="499")
    with http.start_call(guarded, WRITE, LONG_TEXT | {"stream": stream}, **TOKEN) as peer:
        wait_for(lambda: guarded.metric("probserve_requests_total") > started)
        assert not stream or peer.recv(12) == b"HTTP/1.1 200"
    wait_for(lambda: failures(guarded, "Canceled") == cancelled + 1)
    assert guarded.metric("probserve_http_responses_total", status="499") == left + 1


def test_a_deadline_ends_a_call_a_stream_and_an_upload(guarded):
    expired = failures(guarded, "DeadlineExceeded")
    wanted = (504, "DEADLINE_EXCEEDED")
    assert outcome(call(guarded, WRITE, LONG_TEXT, Request_Timeout="0.2")) == wanted
    *tokens, last = call(guarded, WRITE, LONG_TEXT | {"stream": True}, Request_Timeout="1").events
    assert tokens and (last[0], last[1]["error"]["reason"]) == ("error", wanted[1])
    wait_for(lambda: failures(guarded, "DeadlineExceeded") == expired + 2)
    with http.open_socket(guarded, http.head(SCORE, 9, Request_Timeout=0.1, **TOKEN)) as peer:
        assert outcome(http.read_reply(peer)) == wanted


def test_an_old_connection_is_closed_by_a_response_and_never_under_its_caller(guarded):
    with closing(http.connect(guarded)) as connection:
        closes = []
        for pause in (0, 2.5):
            time.sleep(pause)
            connection.request("POST", SAMPLE, b"{}", TOKEN)
            reply = http.Reply.of(connection.getresponse())
            closes.append((reply.status, reply.headers["Connection"]))
    assert closes == [(200, None), (200, "close")]


def test_a_page_on_a_named_origin_may_call_and_read_its_errors(guarded):
    asking = {"Origin": PAGE, "Access-Control-Request-Headers": "authorization"}
    preflight = http.request(guarded, SAMPLE, None, asking, "OPTIONS")
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    refused = http.request(guarded, SAMPLE, {}, {"Origin": PAGE})
    replies = [preflight, call(guarded, SAMPLE, {}, Origin=PAGE), refused]
    assert [reply.status for reply in replies] == [204, 200, 401]
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in replies} == {PAGE}
    assert call(guarded, SAMPLE, {}, Origin=f"http://127.0.0.1:{guarded.http_port}").status == 200


@pytest.mark.parametrize("origin", ["null", f"{PAGE}.evil.test", "http://rebound.test", "http://["])
def test_a_page_on_another_origin_runs_nothing(guarded, origin):
    before = guarded.metric("probserve_requests_total")
    reply = call(guarded, SAMPLE, {}, Origin=origin, Host="rebound.test")
    assert outcome(reply) == (403, "ORIGIN_NOT_ALLOWED")
    assert reply.headers["Access-Control-Allow-Origin"] is None
    assert guarded.metric("probserve_requests_total") == before


def test_sigterm_under_load_loses_no_accepted_call(guarded):
    """It ends the server, so it comes last. Each caller goes on until the port is closed."""
    statuses = []

    def keep_calling(reconnects):
        with closing(http.connect(guarded)) as connection, suppress(ConnectionRefusedError):
            for _ in range(100_000):
                connection.request("POST", SAMPLE, b"{}", TOKEN)
                statuses.append(http.Reply.of(connection.getresponse()).status)
                if reconnects:
                    connection.close()

    text = LONG_TEXT | {"max_tokens": 300}
    with ThreadPoolExecutor(19) as pool:
        callers = [pool.submit(keep_calling, index % 2) for index in range(16)]
        wait_for(lambda: len(statuses) > 300)
        started = guarded.metric("probserve_requests_total", model="lm")
        whole = pool.submit(call, guarded, WRITE, text)
        streamed = pool.submit(call, guarded, WRITE, text | {"stream": True})
        echo = {"model": "lm", "prompt": "And", "echo": True, "n": 10}  # A Score and a Sample.
        completed = pool.submit(call, guarded, "/v1/completions", text | echo)
        wait_for(lambda: guarded.metric("probserve_requests_total", model="lm") == started + 4)
        guarded.process.terminate()
        for caller in callers:
            caller.result()
        assert guarded.process.wait(150) == 0
    assert statuses.count(200) + statuses.count(503) == len(statuses)
    assert streamed.result().events[-1][0] == "done"
    assert len(completed.result().json["choices"]) == 10
    drawn = sum(len(data["tokens"]) for _, data in streamed.result().events)
    assert drawn == sum(map(len, whole.result().json["token_ids"])) > 5000

"""The decision log and traces."""

import asyncio
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from probserve import AsyncClient, Client
from probserve.v1.inference_pb2 import SampleRequest
from probserve.v1.inference_pb2_grpc import InferenceServiceStub
from probserve_server.server.config import DEMO
from tests.support.cases import assert_near
from tests.support.http import request as http_request
from tests.support.server import Server, wait_for

pytestmark = pytest.mark.slow

OBS = [0.1, 0.0, 0.0, 0.1]


@pytest.fixture(scope="module")
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            http.spans += [
                s for r in request.resource_spans for scope in r.scope_spans for s in scope.spans
            ]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.spans = []
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture(scope="module")
def recording(tmp_path_factory, collector):
    folder = tmp_path_factory.mktemp("records") / "decisions"
    flags = [
        "--model",
        f"policy={DEMO}/policy",
        "--otlp-endpoint",
        f"http://127.0.0.1:{collector.server_port}",
    ]
    flags += ["--decision-log", folder, "--decision-log-bytes", 200_000, "--decision-log-files", 3]
    with (
        Server(*flags, env={"OTEL_BSP_SCHEDULE_DELAY": "50"}) as server,
        Client(server.address) as client,
    ):
        server.folder, server.client = folder, client
        yield server


def written(server):
    return server.metric("probserve_decisions_total", outcome="written")


def decisions(server, count, action):
    """The lines that `action` adds."""
    before = written(server)
    result = action()
    wait_for(lambda: written(server) == before + count)
    lines = [
        line for path in sorted(server.folder.iterdir()) for line in path.read_text().splitlines()
    ]
    return result, [json.loads(line) for line in lines[-count:]]


def test_each_draw_is_logged_and_can_be_replayed(recording):
    client, rows, options = (
        recording.client,
        [OBS, [0.0] * 4],
        {"temperature": 2.0, "mask": [True, True, False]},
    )
    client.score("policy", 0, OBS)
    result, lines = decisions(recording, 6, lambda: client.sample("policy", rows, n=3, **options))
    assert [line["action"] for line in lines] == result.actions.tolist()
    assert_near([line["propensity"] for line in lines], np.exp(result.sampling_log_prob), 1e-12)
    assert [line["observation"] for line in lines] == [OBS] * 3 + [[0] * 4] * 3
    assert len({line["id"] for line in lines}) == 6
    before_replays = written(recording)
    for line in lines:
        assert (line["model"], line["version"], line["seed"]) == ("policy", 1, result.seed)
        place = {"row_offset": line["row"], "draw_offset": line["draw"], "seed": line["seed"]}
        again = client.sample(
            "policy", line["observation"], **place, **{name: line[name] for name in options}
        )
        assert again.actions[0] == line["action"]
    wait_for(lambda: written(recording) == before_replays + 6)


def test_stacked_calls_are_logged_with_their_own_seeds(recording):
    async def calls():
        async with AsyncClient(recording.address) as shared:
            return await asyncio.gather(*(shared.sample("policy", OBS) for _ in range(20)))

    results, lines = decisions(recording, 20, lambda: asyncio.run(calls()))
    assert {(x["seed"], x["row"], x["action"]) for x in lines} == {
        (r.seed, 0, r.actions[0]) for r in results
    }


def test_files_rotate_and_the_oldest_go(recording):
    decisions(recording, 5000, lambda: recording.client.sample("policy", OBS, n=5000))
    sizes = [path.stat().st_size for path in recording.folder.iterdir()]
    assert (len(sizes), max(sizes) < 300_000) == (3, True)


@pytest.mark.parametrize(("over_http", "trace_id"), [(False, "ab" * 16), (True, "ef" * 16)])
def test_a_span_joins_its_callers_trace(recording, collector, over_http, trace_id):
    parent = "cd" * 8
    headers = {"traceparent": f"00-{trace_id}-{parent}-01"}
    if over_http:
        http_request(recording, "/v1/models/policy/sample", {"given": OBS, "n": 4}, headers)
    else:
        request = SampleRequest(model="policy", given={"tensor": {"numbers": OBS}}, n=4)
        with grpc.insecure_channel(recording.address) as channel:
            InferenceServiceStub(channel).Sample(request, metadata=list(headers.items()))
    (span,) = wait_for(lambda: [s for s in collector.spans if s.trace_id.hex() == trace_id])
    assert (span.name, span.parent_span_id.hex()) == ("sample policy", parent)
    assert {a.key: a.value.int_value for a in span.attributes}["probserve.rows"] == 4
    made = recording.metric("probserve_spans_total")
    wait_for(lambda: recording.metric("probserve_exported_spans_total") == made)


def test_sigterm_writes_every_decision_and_span(tmp_path, collector):
    flags = ["--model", f"last={DEMO}/policy", "--decision-log", tmp_path, "--drain-timeout", 120]
    flags += ["--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}"]
    with Server(*flags, env={"OTEL_BSP_SCHEDULE_DELAY": "600000"}) as server:
        with Client(server.address) as client:
            for _ in range(2):
                client.sample("last", OBS, n=100_000)
        server.process.terminate()
        assert server.process.wait(150) == 0
        assert {entry["level"] for entry in server.log()} == {"info"}
    assert sum(path.read_bytes().count(b"\n") for path in tmp_path.iterdir()) == 200_000
    assert [span.name for span in collector.spans].count("sample last") == 2


def test_a_failing_disk_and_a_full_buffer_are_counted_and_fail_no_call(recording):
    """It takes the log's folder away, so it comes last."""
    shutil.rmtree(recording.folder)
    for _ in range(6):
        assert len(recording.client.sample("policy", OBS, n=100_000).actions) == 100_000
    wait_for(lambda: recording.metric("probserve_decisions_total", outcome="write_failed"))
    assert recording.metric("probserve_decisions_total", outcome="buffer_full") >= 100_000

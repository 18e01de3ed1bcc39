"""SIGTERM and SIGKILL under load. `make stress` has the longer versions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from probserve import Client
from tests.support.markers import OBSERVATION, marker_of, publish_marker
from tests.support.server import Server, wait_for
from tests.support.traffic import Traffic


async def call(client):
    return marker_of(await client.sample("m", OBSERVATION, greedy=True))[1]


@pytest.mark.slow
def test_replicas_share_the_calls_and_leave_without_failing_any(tmp_path):
    folders = [
        publish_marker(tmp_path / f"m{marker}", marker, hidden=20_000) for marker in range(3)
    ]
    flags = ("--drain-delay", 0.5, "--drain-timeout", 60, "--max-connection-age", 1)
    starting = [Server("--model", f"m={folder}", *flags) for folder in folders]
    with ExitStack() as stack:
        drained, killed, last = (stack.enter_context(server) for server in starting)
        target = "ipv4:" + ",".join(server.address for server in starting)
        with (
            Traffic(target, call) as traffic,
            Client(drained.address, retry_for=0) as direct,
            ThreadPoolExecutor(1) as pool,
        ):
            wait_for(lambda: set(traffic.results) == {0, 1, 2})
            rows = drained.metric("probserve_batch_rows_sum")
            long_call = pool.submit(direct.sample, "m", OBSERVATION, n=100_000, greedy=True)
            wait_for(lambda: drained.metric("probserve_batch_rows_sum") > rows)
            drained.process.terminate()
            wait_for(lambda: drained.get("/readyz")[0] == 503)
            assert len(long_call.result(60).actions) == 100_000
            assert drained.process.wait(30) == 0
            killed.process.kill()
            traffic.wait_for_more()
        assert traffic.failures == {}

        with Traffic(last.address, call, multiplex=False, retry_for=0) as plain:
            last.process.terminate()
            assert last.process.wait(30) == 0
            wait_for(lambda: plain.failures)
        assert set(plain.failures) == {"UNAVAILABLE"}

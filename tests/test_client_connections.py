"""How the Python clients put calls on streams, connections and replicas."""

import asyncio
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from probserve import AsyncClient, Client
from probserve.v1 import inference_pb2 as pb
from tests.support.server import Server, wait_for
from tests.support.stand_in import stand_in


def test_replies_to_parts_of_a_stack_reach_their_own_callers():
    def multiplex(messages, _):
        for message in messages:
            (call,) = message.calls
            rows = np.frombuffer(call.score.values.tensor.data)
            for start, stop in ((6, 10), (0, 1), (3, 6)):
                answer = {"log_prob": {"dtype": "DATA_TYPE_FLOAT64"}, "version": start + 1}
                answer["log_prob"]["data"] = rows[start:stop].tobytes()
                reply = {"id": call.id + start, "count": stop - start, "score": answer}
                yield pb.MultiplexResponse(replies=[reply])
            error = {"code": 3, "info": {"reason": "INVALID_INPUT"}}
            yield pb.MultiplexResponse(replies=[{"id": call.id + 1, "count": 2, "error": error}])

    async def together(address):
        async with AsyncClient(address, timeout=30) as shared:
            calls = (shared.score("m", [float(index)]) for index in range(10))
            return await asyncio.gather(*calls, return_exceptions=True)

    with stand_in(Multiplex=multiplex) as address:
        outcomes = asyncio.run(together(address))
    first, failed, rest = outcomes[0], outcomes[1:3], outcomes[3:]
    assert [error.reason for error in failed] == ["INVALID_INPUT"] * 2
    assert [result.log_prob.item() for result in (first, *rest)] == [0, *range(3, 10)]
    assert [result.version for result in rest] == [4] * 3 + [7] * 4
    assert all(result.log_prob.flags.writeable for result in (first, *rest))


def test_a_retry_sends_the_row_and_the_seed_of_the_first_try():
    row, seen = np.zeros(4), []

    def sample(request, rpc):
        seen.append(request)
        row[:] = 1
        return pb.SampleResponse() if seen[1:] else rpc.abort(grpc.StatusCode.UNAVAILABLE, "")

    with stand_in(Sample=sample) as address, Client(address) as blocking:
        assert blocking.sample("m", row).seed == seen[0].seed
    assert seen == [seen[0]] * 2


def test_a_lone_blocking_call_is_a_unary_rpc_and_those_beside_it_share_a_stream():
    running, answered = threading.Event(), threading.Event()

    def sample(*_):
        running.set()
        answered.wait(30)
        return pb.SampleResponse(version=1)

    def multiplex(messages, _):
        for message in messages:
            replies = [{"id": call.id, "sample": {"version": 2}} for call in message.calls]
            yield pb.MultiplexResponse(replies=replies)

    with (
        stand_in(Sample=sample, Multiplex=multiplex) as address,
        Client(address) as blocking,
        ThreadPoolExecutor(1) as pool,
    ):
        lone = pool.submit(blocking.sample, "m", np.zeros(4))
        assert running.wait(30)
        assert blocking.sample("m", np.zeros(4)).version == 2
        answered.set()
        assert lone.result().version == blocking.sample("m", np.zeros(4)).version == 1


def test_lone_calls_spread_over_replicas():
    with (
        stand_in(Sample=lambda *_: pb.SampleResponse(version=1)) as one,
        stand_in(Sample=lambda *_: pb.SampleResponse(version=2)) as two,
        Client(f"ipv4:{one},{two}") as blocking,
    ):
        wait_for(lambda: {blocking.sample("m", np.zeros(4)).version for _ in range(2)} == {1, 2})


def test_ctrl_c_ends_a_lone_call_on_both_sides():
    running, ended = threading.Event(), threading.Event()

    def sample(_, rpc):
        rpc.add_callback(ended.set)
        running.set()
        ended.wait(60)
        return pb.SampleResponse()

    code = """if True:
        import signal, sys, probserve
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = probserve.Client(sys.argv[1])
        try:
            client.sample("m", [0.5])
        except KeyboardInterrupt:
            sys.stdin.read()
    """
    with stand_in(Sample=sample) as address:
        caller = subprocess.Popen([sys.executable, "-c", code, address], stdin=subprocess.PIPE)
        with caller:
            assert running.wait(30)
            caller.send_signal(signal.SIGINT)
            assert ended.wait(30)
            assert caller.poll() is None
    assert caller.returncode == 0


def test_a_blocking_stream_outlives_an_event_loop_on_its_thread(client):
    tokens = client.stream_sample("lm", n=5, seed=2)

    async def begin():
        return next(tokens)

    found = [asyncio.run(begin()), *tokens]
    assert len(found) == sum(map(len, client.sample("lm", n=5, seed=2).token_ids))


@pytest.mark.slow
def test_no_call_fails_as_connections_age_out(repository):
    def call_blocking(multiplex):
        with Client(server.address, multiplex=multiplex, retry_for=0) as blocking:
            while time.monotonic() < stop:
                blocking.sample("m", np.zeros(4))

    async def call_asynchronously(multiplex):
        async def caller():
            while time.monotonic() < stop:
                await shared.sample("m", np.zeros(4))

        async with AsyncClient(server.address, multiplex=multiplex, retry_for=0) as shared:
            await asyncio.gather(*(caller() for _ in range(8)))

    with Server("--model", f"m={repository / 'policy'}", "--max-connection-age", 0.1) as server:
        stop = time.monotonic() + 6
        with ThreadPoolExecutor(10) as pool:
            callers = [pool.submit(call_blocking, multiplex) for multiplex in (True, False) * 4]
            for multiplex in (True, False):
                callers.append(pool.submit(asyncio.run, call_asynchronously(multiplex)))
        assert [caller.exception() for caller in callers] == [None] * 10

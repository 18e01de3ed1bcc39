"""Callers that ask for too much. `make stress` measures a long overload."""

import asyncio
import threading
from collections import Counter

import grpc
import pytest

from probserve import AsyncClient
from probserve.v1.inference_pb2 import MultiplexRequest
from probserve.v1.inference_pb2_grpc import InferenceServiceStub
from tests.support.server import wait_for

pytestmark = pytest.mark.slow


def test_excess_is_refused_at_once_while_other_models_and_probes_answer(server, multiplex):
    async def burst():
        async with AsyncClient(server.address, multiplex=multiplex) as shared:
            calls = [
                asyncio.create_task(shared.sample("wide-lm", n=50_000, max_tokens=2))
                for _ in range(40)
            ]
            errors = Counter()
            for refused in asyncio.as_completed(calls):
                (error,) = await asyncio.gather(refused, return_exceptions=True)
                errors[error.code, "--max-queue-rows" in error.message] += 1
                if errors.total() == 35:
                    break
            assert (await shared.sample("iris")).version == 1
            assert server.get("/readyz")[0] == 200
            assert sum(not call.done() for call in calls) == 5
            for call in calls:
                call.cancel()
            return errors

    def cancelled():
        return server.metric("probserve_errors_total", model="wide-lm", code="Canceled")

    for _ in range(2):
        before = cancelled()
        assert asyncio.run(burst()) == {(grpc.StatusCode.RESOURCE_EXHAUSTED, True): 35}
        wait_for(lambda before=before: cancelled() == before + 5)


def test_a_caller_that_never_reads_cannot_grow_the_server(server, client):
    """It asks for 4 GB of answers, one at a time, so that no queue limit is what stops it."""
    taken, done = [], threading.Event()
    request = {"model": "mix-diagonal", "n": 20_000}

    def answered():
        return server.metric(
            "probserve_request_seconds_count", model="mix-diagonal", method="sample"
        )

    def messages():
        for call_id in range(2500):
            yield MultiplexRequest(calls=[{"id": call_id, "sample": request}])
            taken.append(call_id)
            if done.wait(0.02):
                return

    before, memory = answered(), server.resident_bytes()
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = InferenceServiceStub(channel).Multiplex(messages())
        wait_for(lambda: len(taken) > 150)
        assert answered() - before < 40
        assert server.resident_bytes() - memory < 150e6
        assert client.sample("mix-diagonal").version == 1
        done.set()
        stream.cancel()

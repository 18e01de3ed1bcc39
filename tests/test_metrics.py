"""The request counter, and what `/metrics` shows."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from probserve import AsyncClient, Client, Error
from tests.support.server import wait_for

OBS = [0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    "multiplex", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["multiplex", "unary"]
)
def test_ten_thousand_concurrent_calls_are_counted_exactly(server, client, multiplex):
    async def flood():
        async with AsyncClient(server.address, multiplex=multiplex, retry_for=0) as shared:
            calls = [
                lambda: shared.sample("policy", OBS),
                lambda: shared.score("policy", 1, OBS),
                lambda: shared.score("iris", OBS),
                lambda: shared.responsibilities("iris", OBS),
                lambda: shared.sample("lm", max_tokens=3),
            ]
            await asyncio.gather(*(call() for call in calls * 2000))

    before, scraped = client.stats(), server.metric("probserve_requests_total")
    steps = server.metric("probserve_batch_calls_count", model="policy", method="score")
    asyncio.run(flood())
    after = client.stats()
    assert after.requests - before.requests == 10_000
    assert server.metric("probserve_requests_total") - scraped == 10_000
    assert after.counts["lm", "sample"] - before.counts["lm", "sample"] == 2000
    if multiplex:
        assert (
            server.metric("probserve_batch_calls_count", model="policy", method="score") - steps
            < 200
        )


def test_a_call_is_counted_once_and_before_it_is_answered(client):
    for call in (
        lambda: client.sample("policy", OBS, n=50_000),
        lambda: client.score("lm", "a " * 2000),
        lambda: list(client.stream_sample("lm", seed=1)),
    ):
        before = client.stats().requests
        call()
        assert client.stats().requests == before + 1


def test_refused_calls_are_errors_and_not_requests(server, client, multiplex):
    labels = {"model": "pets", "method": "sample", "code": "InvalidArgument"}
    requests, errors = client.stats().requests, server.metric("probserve_errors_total", **labels)
    with Client(server.address, multiplex=multiplex) as caller, pytest.raises(Error):
        caller.sample("pets:1", {"species": "dodo"})
    assert client.stats().requests == requests
    assert server.metric("probserve_errors_total", **labels) == errors + 1


def test_closing_a_token_stream_cancels_its_call(server, client):
    labels = {"model": "wide-lm", "method": "sample", "code": "Canceled"}
    before = server.metric("probserve_errors_total", **labels)
    with contextlib.closing(client.stream_sample("wide-lm", n=100_000, max_tokens=1)) as tokens:
        next(tokens)
    wait_for(lambda: server.metric("probserve_errors_total", **labels) == before + 1)


def test_a_full_queue_shows_its_depth_and_counts_what_it_sheds(server, client):
    def read(name):
        return server.metric(f"probserve_{name}", model="wide-lm")

    shed = read("shed_calls_total")
    with contextlib.ExitStack() as streams:
        for _ in range(5):
            tokens = client.stream_sample("wide-lm", n=50_000, max_tokens=2)
            next(streams.enter_context(contextlib.closing(tokens)))
        for length in (1, 100_001):  # The second is refused for its size, which is not shedding.
            with pytest.raises(Error):
                client.sample("wide-lm", max_tokens=length)
        depth = [read(name) for name in ("queue_calls", "queue_rows", "queue_fullness_ratio")]
        assert depth == [5, 500_000, 1]
    assert read("shed_calls_total") == shed + 1
    wait_for(lambda: read("queue_calls") == 0)
    assert server.metric("probserve_ready") == 1


def test_unknown_names_add_no_series(server, client):
    before = len(server.samples())
    for index in range(50):
        with pytest.raises(Error):
            client.sample(f"ghost-{index}" if index % 2 else f"iris:ghost-{index}")
    assert len(server.samples()) == before


def test_grpc_series_follow_the_go_middleware(server):
    rpc = {
        "grpc_type": "unary",
        "grpc_service": "probserve.v1.InferenceService",
        "grpc_method": "Responsibilities",
    }

    def read():
        names = ("started_total", "msg_received_total", "msg_sent_total", "handling_seconds_count")
        codes = ("OK", "FailedPrecondition", "Canceled", "DataLoss")
        return [server.metric(f"grpc_server_{name}", **rpc) for name in names] + [
            server.metric("grpc_server_handled_total", **rpc, grpc_code=code) for code in codes
        ]

    before = read()
    with Client(server.address, multiplex=False) as unary:
        unary.responsibilities("iris", OBS)
        with pytest.raises(Error):
            unary.responsibilities("lm", "a")
    assert [now - then for now, then in zip(read(), before, strict=True)] == [
        2,
        2,
        1,
        2,
        1,
        1,
        0,
        0,
    ]


def test_per_model_series(server, client):
    def read():
        return [
            server.metric("probserve_rows_total", model="pets", method="sample"),
            server.metric("probserve_tokens_total", model="small-lm", method="sample"),
            server.metric("probserve_request_seconds_count", model="pets", method="sample"),
            server.metric("probserve_queue_seconds_count", model="pets", method="sample"),
        ]

    before = read()
    client.sample("pets", n=7)
    tokens = sum(map(len, client.sample("small-lm", "w1 w2", n=3).token_ids))
    assert [now - then for now, then in zip(read(), before, strict=True)] == [7, 2 + tokens, 1, 1]
    assert "0.0001" in {s.labels["le"] for s in server.samples("probserve_request_seconds_bucket")}
    assert (
        server.metric("probserve_model_info", model="lm", version="1", kind="lm", weights="ema")
        == 1
    )


def test_the_counter_loses_nothing_between_threads():
    from probserve_server.compute.counter import RequestCounter

    counter = RequestCounter(threads=1)
    slot = counter.register("first", "score")
    with ThreadPoolExecutor(4) as pool:
        adds = [pool.submit(counter.add, slot, 3) for _ in range(2000)]
        for index in range(200):  # Growing the table copies it, which races with any add.
            counter.register(f"model-{index}", "score")
    assert [add.result() for add in adds] == [None] * 2000
    assert counter.counts()["first", "score"] == sum(counter.counts().values()) == 6000

"""The Python clients, when a replica falls silent and when it is only slow."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager

import grpc
import pytest

from probserve import AsyncClient, Client, Error, _transport
from tests.support.relay import Relay
from tests.support.server import wait_for
from tests.support.stand_in import replica

WAYS = [(kind, multiplex) for kind in (Client, AsyncClient) for multiplex in (True, False)]


@asynccontextmanager
async def caller(kind, address, **settings):
    """Yields a coroutine function for either client. It gives a version, or an error's code."""
    client = kind(address, **settings)

    async def run(method, *arguments, **options):
        if kind is AsyncClient:
            return await method(*arguments, **options)
        return await asyncio.wrap_future(threads.submit(method, *arguments, **options))

    async def call(model="m", timeout=None):
        try:
            return (await run(client.sample, model, [0.5], timeout=timeout)).version
        except Error as error:
            return error.code.name

    with ThreadPoolExecutor(16) as threads:
        try:
            yield call
        finally:
            await run(client.close)


async def until_rounds_give(call, wanted, timeout=None):
    """Until all that eight rounds of concurrent calls give is `wanted`. Returns all that came."""
    seen, rounds = set(), []
    while len(rounds) < 8 or set().union(*rounds[-8:]) != wanted:
        rounds.append(set(await asyncio.gather(*(call(timeout=timeout) for _ in range(3)))))
        seen |= rounds[-1]
    return seen


@pytest.fixture
def pair():
    """Yields a target of two replicas, and the relay before the first."""
    with replica(1) as one, replica(2) as two, Relay(one) as relay:
        yield f"ipv4:{relay.address},{two}", relay


@pytest.mark.parametrize(("kind", "multiplex"), WAYS)
def test_calls_leave_a_silent_replica_after_one_times_out_and_return_when_it_answers(
    pair, kind, multiplex, monkeypatch
):
    target, relay = pair
    open_channel = grpc.insecure_channel if kind is Client else grpc.aio.insecure_channel

    def without_pings(address, options=()):
        return open_channel(address, [o for o in options if "keepalive" not in o[0]])

    monkeypatch.setattr(grpc if kind is Client else grpc.aio, "insecure_channel", without_pings)

    async def scenario():
        async with caller(kind, target, multiplex=multiplex, retry_for=0) as call:
            await until_rounds_give(call, {1, 2})
            relay.flowing.clear()
            assert "DEADLINE_EXCEEDED" in await until_rounds_give(call, {2}, timeout=0.2)
            relay.flowing.set()
            await until_rounds_give(call, {1, 2})

    asyncio.run(asyncio.wait_for(scenario(), 40))


@pytest.mark.parametrize(("kind", "multiplex"), WAYS)
def test_a_slow_call_outlives_a_renewal_and_its_connection_then_closes(
    kind, multiplex, monkeypatch
):
    monkeypatch.setattr(_transport, "_CHECK_SECONDS", 0.02)
    release = threading.Event()

    async def scenario():
        async with caller(kind, relay.address, multiplex=multiplex, retry_for=0) as call:
            slow = [asyncio.create_task(call("slow")) for _ in range(2)]
            await asyncio.to_thread(wait_for, lambda: relay.opened)
            assert await call("slow", timeout=0.1) == "DEADLINE_EXCEEDED"
            await asyncio.to_thread(wait_for, lambda: len(relay.opened) == 2)
            await asyncio.sleep(0.2)
            assert relay.closed == []
            release.set()
            assert await asyncio.gather(*slow, call()) == [1, 1, 1]
            await asyncio.to_thread(wait_for, lambda: relay.closed == relay.opened[:1])
            assert await call() == 1

    with replica(1, release) as address, Relay(address) as relay, ExitStack() as stack:
        gc.disable()  # A connection must not stay open until the next collection.
        stack.callback(gc.enable)
        asyncio.run(scenario())
        wait_for(lambda: len(relay.closed) == 2)


@pytest.mark.slow
def test_pings_find_a_silent_replica_and_do_not_trouble_a_slow_one(pair):
    """The slow one has the first release's limit on pings, and allows one strike instead of two."""
    (target, relay), release = pair, threading.Event()
    limits = [
        ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ("grpc.http2.max_ping_strikes", 1),
    ]
    connected = asyncio.Barrier(len(WAYS) + 1)

    async def leave_the_silent(kind, multiplex):
        async with caller(kind, target, multiplex=multiplex) as call:
            await until_rounds_give(call, {1, 2})
            await connected.wait()
            await connected.wait()
            return await until_rounds_give(call, {2}, timeout=30)

    async def wait_for_the_slow(kind, multiplex):
        async with caller(kind, slow, multiplex=multiplex, retry_for=0) as call:
            return set(await asyncio.gather(call("slow"), call("slow")))

    async def freeze():
        await connected.wait()
        relay.flowing.clear()
        await connected.wait()
        await asyncio.sleep(33)
        release.set()

    async def scenario():
        callers = [each(*way) for each in (leave_the_silent, wait_for_the_slow) for way in WAYS]
        return await asyncio.gather(freeze(), *callers)

    with replica(3, release, limits) as slow:
        assert asyncio.run(scenario())[1:] == [{2}] * 4 + [{3}] * 4

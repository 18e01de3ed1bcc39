"""A program that uses the clients, forks, and prints what each process saw, as JSON.

Its arguments are a server's address and the name of a scenario.
"""

import asyncio
import faulthandler
import gc
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

ADDRESS, SCENARIO = sys.argv[1:]


def outcome(action):
    from probserve import Error

    try:
        return action()
    except Error as error:
        return error.reason or str(error)


def versions(client):
    """Alone, and then from enough threads to use streams."""
    found = {client.sample("m", [0.5]).version}
    with ThreadPoolExecutor(4) as pool:
        found.update(pool.map(lambda _: client.sample("m", [0.5]).version, range(20)))
    return sorted(found)


async def async_versions(client):
    results = await asyncio.gather(*(client.sample("m", [0.5]) for _ in range(20)))
    return sorted({result.version for result in results})


def new_clients():
    from probserve import AsyncClient, Client

    async def asynchronous():
        async with AsyncClient(ADDRESS) as client:
            return await async_versions(client)

    with Client(ADDRESS) as client:
        blocking = outcome(lambda: versions(client))
    return {"Client": blocking, "AsyncClient": outcome(lambda: asyncio.run(asynchronous()))}


def in_child(action):
    """The child leaves through the interpreter's whole exit, as a server's worker does."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(20, exit=True)
        os.write(writer, json.dumps(action()).encode())
        sys.exit()
    os.close(writer)
    with os.fdopen(reader) as pipe:
        seen = json.loads(pipe.read() or "{}")
    return seen | {"exit": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}


def blocking():
    from probserve import Client

    client = Client(ADDRESS, retry_for=0)
    versions(client)

    def work():
        with client:
            return {"old": versions(client)} | new_clients()

    return in_child(work) | {"parent": versions(client)}


def streaming():
    from probserve import Client

    client = Client(ADDRESS, retry_for=0)
    next(tokens := client.stream_sample("m"))

    def work():
        with client:
            seen = {
                "old": outcome(lambda: versions(client)),
                "stream": outcome(lambda: next(tokens)),
            }
        return seen | new_clients()

    return in_child(work) | {"parent": versions(client), "parent's stream": len(list(tokens))}


def busy():
    from probserve import Client

    client, stop, seen = Client(ADDRESS, retry_for=0), threading.Event(), set()

    def keep_calling():
        while not stop.is_set():
            seen.add(outcome(lambda: client.sample("m", [0.5], timeout=30).version))

    versions(client)
    threads = [threading.Thread(target=keep_calling) for _ in range(4)]
    for thread in threads:
        thread.start()
    children = [in_child(lambda: {"old": outcome(lambda: versions(client))}) for _ in range(5)]
    stop.set()
    for thread in threads:
        thread.join()
    return {"children": children, "parent": list(seen)}


def asynchronous():
    from probserve import AsyncClient

    client, loop = AsyncClient(ADDRESS, retry_for=0), asyncio.new_event_loop()
    loop.run_until_complete(async_versions(client))

    def work():
        old = outcome(lambda: asyncio.run(async_versions(client)))
        asyncio.run(client.close())
        return {"old": old} | new_clients()

    seen = in_child(work) | {"parent": loop.run_until_complete(async_versions(client))}
    loop.run_until_complete(client.close())
    return seen


def closed():
    from probserve import AsyncClient

    gc.disable()
    unused = AsyncClient(ADDRESS)
    new_clients()

    async def first_use():
        async with unused:
            return await async_versions(unused)

    return in_child(lambda: {"old": outcome(lambda: asyncio.run(first_use()))} | new_clients())


def foreign():
    """The parent has not imported the client."""

    async def connect():
        channel = grpc.aio.insecure_channel(ADDRESS)
        await channel.channel_ready()
        return channel

    loop = asyncio.new_event_loop()
    channel = loop.run_until_complete(connect())
    seen = in_child(new_clients)
    loop.run_until_complete(channel.close())
    return seen


print(json.dumps(globals()[SCENARIO]()))

"""Callers that keep a server busy from a thread of their own, and note every outcome."""

import asyncio
import threading
import time
from collections import Counter

from probserve import AsyncClient, Error
from tests.support.server import wait_for


class Traffic:
    """`call(client)` is awaited over and over by each caller, and returns something hashable."""

    def __init__(self, address, call, callers=64, **client_settings):
        self.results, self.failures, self.seconds = Counter(), Counter(), []
        self._stopping = False
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._run(address, call, callers, client_settings),)
        )

    def __enter__(self):
        self._thread.start()
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join(120)
        assert not self._thread.is_alive()

    def wait_for_more(self, calls=200):
        wanted = len(self.seconds) + calls
        wait_for(lambda: len(self.seconds) >= wanted, 120)

    async def _run(self, address, call, callers, settings):
        async with AsyncClient(address, timeout=60, **settings) as client:
            await asyncio.gather(*(self._caller(client, call) for _ in range(callers)))

    async def _caller(self, client, call):
        deadline = time.monotonic() + 1200
        while not self._stopping and (start := time.monotonic()) < deadline:
            try:
                result = await call(client)
            except Exception as error:
                self.failures[error.code.name if isinstance(error, Error) else repr(error)] += 1
                await asyncio.sleep(0.005)
            else:
                self.results[result] += 1
                self.seconds.append(time.monotonic() - start)

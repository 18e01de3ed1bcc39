"""All that the engine needs of time and threads, so that a test can step it by hand."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple


class EventLoop(NamedTuple):
    clock: Callable[[], float]
    """In seconds. Any thread may read it."""
    call_soon: Callable[..., Any]
    """Runs a callback once everything that has already arrived has been delivered."""
    call_soon_threadsafe: Callable[..., Any]
    new_thread: Callable[[str], Executor]
    """Given a name, makes an executor that runs one thing at a time."""

    @classmethod
    def running(cls) -> "EventLoop":
        loop = asyncio.get_running_loop()
        return cls(time.monotonic, loop.call_soon, loop.call_soon_threadsafe, _new_thread)


def _new_thread(name: str) -> Executor:
    return ThreadPoolExecutor(1, name)

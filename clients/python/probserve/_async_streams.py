"""`Multiplex` streams on asyncio. Everything here runs on the client's event loop."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import grpc

from probserve import _errors
from probserve._errors import Error
from probserve._multiplex import Exchange, Rotation
from probserve._requests import Question


class _Stream(Exchange["asyncio.Future[Any]"]):
    def __init__(self, rpc: Any) -> None:
        super().__init__()
        self.wake = asyncio.Event()
        self._rpc = rpc

    async def run(self) -> None:
        writer = asyncio.create_task(self._write())
        error: Error | None = _errors.closed()
        try:
            while (response := await self._rpc.read()) is not grpc.aio.EOF:
                for waiter, outcome in self.outcomes(response):
                    _resolve(waiter, outcome)
                if self.finished:
                    self.wake.set()
            error = None
        except grpc.RpcError as failure:
            error = _errors.from_stream(failure)
        finally:
            writer.cancel()
            self._rpc.cancel()
            for waiter, outcome in self.end(error):
                _resolve(waiter, outcome)

    async def _write(self) -> None:
        # The reader learns of a broken stream too, and is the one to tell the callers.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while not self.finished:
                if self.unsent:
                    await self._rpc.write(self.take())
                else:
                    self.wake.clear()
                    await self.wake.wait()
            await self._rpc.done_writing()

    def abandon(self, call_id: int) -> None:
        super().abandon(call_id)
        self.wake.set()

    def expire(self, call_id: int, waiter: "asyncio.Future[Any]") -> None:
        self.abandon(call_id)
        _resolve(waiter, _errors.expired())

    def retire(self) -> None:
        self.accepting = False
        self.wake.set()


def _resolve(waiter: "asyncio.Future[Any]", outcome: Any) -> None:
    if not waiter.done():
        waiter.set_result(outcome)


class AsyncStreams:
    """Sends calls over a few shared streams. Calls made in one turn of the loop share a message."""

    def __init__(self, start_rpc: Callable[[], Any]) -> None:
        self._start_rpc = start_rpc
        self._loop = asyncio.get_running_loop()
        self._rotation = Rotation(self._open, _Stream.retire)
        self._tasks: set[asyncio.Task[None]] = set()

    async def call(self, question: Question, timeout: float | None) -> Any:
        """The call's results by name. Raises `Error`."""
        stream = self._rotation.current()
        waiter = self._loop.create_future()
        call_id = stream.add(question, timeout, waiter)
        stream.wake.set()
        timer = (
            None
            if timeout is None
            else self._loop.call_later(timeout, stream.expire, call_id, waiter)
        )
        try:
            outcome = await waiter
        except asyncio.CancelledError:
            stream.abandon(call_id)
            raise
        finally:
            if timer is not None:
                timer.cancel()
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    async def close(self) -> None:
        # A task that is cancelled before its first step would never tell its callers.
        await asyncio.sleep(0)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _open(self) -> _Stream:
        stream = _Stream(self._start_rpc())
        task = self._loop.create_task(stream.run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return stream

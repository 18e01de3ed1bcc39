"""The transport of `AsyncClient`. Everything here runs on the client's event loop."""

import asyncio
import contextlib
import threading
import time
from asyncio import Future
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

import grpc

from probserve import _errors
from probserve._channel import Metadata
from probserve._decoding import Fields
from probserve._errors import Error
from probserve._multiplex import MultiplexStream, StreamPool
from probserve._requests import Request
from probserve._transport import Link, Transport

_CANCEL_SECONDS = 0.02  # gRPC finishes a cancellation on its own threads.


class _Stream(MultiplexStream["Future[Any]"]):
    def __init__(self, rpc: Any) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self._rpc = rpc
        self._wakeup: Future[None] = self.loop.create_future()

    async def run(self, end_rpc: Callable[[Any], None]) -> None:
        writer = asyncio.create_task(self._write())
        error: Error | None = _errors.closed()
        try:
            async for response in self._rpc:
                self._receive(response)
            error = None
        except grpc.RpcError as failure:
            error = _errors.from_stream(failure)
        finally:
            writer.cancel()
            end_rpc(self._rpc)
            self._end(error)

    def cancel(self) -> None:
        self._rpc.cancel()

    def expire(self, call_id: int, waiter: "Future[Any]") -> None:
        self.abandon(call_id)
        self._deliver([waiter], [_errors.expired()])

    async def _write(self) -> None:
        # The reader learns of a broken stream too, and is the one to tell the callers.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while not self.finished:
                if self.unsent:
                    await self._rpc.write(self._next_message())
                else:
                    self._wakeup = self.loop.create_future()
                    await self._wakeup
            await self._rpc.done_writing()

    def _wake_writer(self) -> None:
        if not self._wakeup.done():
            self._wakeup.set_result(None)

    def _deliver(
        self, waiters: Iterable["Future[Any] | None"], outcomes: Iterable[Fields | Error]
    ) -> None:
        for waiter, outcome in zip(waiters, outcomes, strict=True):
            if waiter is not None and not waiter.done():
                waiter.set_result(outcome)


class AsyncTransport(Transport):
    """Calls made in one turn of the loop share a message.

    A lone call takes a stream too, since `grpc.aio` spends far more on a unary RPC.
    """

    def reset(self) -> None:
        super().reset()
        self._streams = StreamPool(self._open_stream)
        self._thread: threading.Thread | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def send(self, request: Request, timeout: float | None) -> Fields:
        if self.closed:
            raise _errors.closed()
        stream = self._streams.pick()
        waiter: Future[Fields | Error] = stream.loop.create_future()
        call_id = stream.add(request, timeout, waiter)
        timer = None
        if timeout is not None:
            timer = stream.loop.call_later(timeout, stream.expire, call_id, waiter)
        try:
            outcome = await waiter
        except asyncio.CancelledError:
            stream.abandon(call_id)
            raise
        finally:
            if timer is not None:
                timer.cancel()
        if type(outcome) is dict:
            return outcome
        raise outcome  # type: ignore[misc]

    async def unary(self, rpc: str, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        link, token = self._connect(), object()
        try:
            link.rpcs.add(token)
            return await getattr(link.stub, rpc)(message, timeout=timeout, metadata=metadata)
        except grpc.RpcError as failure:
            raise _errors.from_rpc(failure) from None
        finally:
            link.rpcs.discard(token)

    def stream_sample(self, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        link = self._connect()
        link.rpcs.add(rpc := link.stub.StreamSample(message, timeout=timeout, metadata=metadata))
        return rpc

    async def read(self, rpc: Any) -> Any:
        try:
            return await anext(aiter(rpc), None)
        except grpc.RpcError as failure:
            raise _errors.from_rpc(failure) from None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        self.closed = True
        if not self._links:
            return
        # A task that is cancelled before its first step would never tell its callers.
        await asyncio.sleep(0)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for link in self._links.copy():
            await link.channel.close()
        self.reset()  # Once its channels are freed, gRPC's thread ends, and a fork is safe.

    def pause(self, until: contextlib.ExitStack) -> bool:
        """Only ends the idle streams, whose failure in the child can abort it.

        The loop stands still, so other calls cannot end. gRPC's thread stays too.
        """
        if self._thread is threading.current_thread() and (idle := self._streams.take_idle()):
            for stream in idle:
                with contextlib.suppress(RuntimeError):  # Its loop may have been closed.
                    stream.cancel()
            time.sleep(_CANCEL_SECONDS)
        return False

    def _connect(self) -> Link:
        if self._link is None or self.closed:
            self._link = self._open_link()
        return self._link

    def _open_link(self) -> Link:
        self._thread = threading.current_thread()
        return self._new_link(grpc.aio)

    def _switch_to(self, link: Link) -> Link | None:
        old, self._link = self._link, link
        self._streams.retire_all()
        return old

    async def _finished(self, result: Any) -> None:
        await result

    def _open_stream(self) -> _Stream:
        link = self._connect()
        link.rpcs.add(rpc := link.stub.Multiplex(metadata=self.metadata))
        stream = _Stream(rpc)
        self._in_background(stream.run(self.end))
        return stream

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

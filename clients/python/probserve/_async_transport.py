"""The transport of `AsyncClient`. Everything here runs on the client's event loop."""

import asyncio
import contextlib
from asyncio import Future
from collections.abc import Iterable
from typing import Any

import grpc

from probserve import _errors
from probserve._channel import Metadata, Tls
from probserve._decoding import Fields
from probserve._errors import Error
from probserve._multiplex import MultiplexStream, StreamPool
from probserve._requests import Request
from probserve._transport import Transport


class _Stream(MultiplexStream["Future[Any]"]):
    def __init__(self, rpc: Any) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self._rpc = rpc
        self._wakeup: Future[None] = self.loop.create_future()

    async def run(self) -> None:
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
            self._rpc.cancel()
            self._end(error)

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

    def __init__(self, address: str, token: str | None, tls: Tls | bool, max_bytes: int) -> None:
        super().__init__(address, token, tls, max_bytes)
        self._streams = StreamPool(self._open_stream)
        self._readers: set[asyncio.Task[None]] = set()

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
        try:
            return await getattr(self._connect(), rpc)(message, timeout=timeout, metadata=metadata)
        except grpc.RpcError as failure:
            raise _errors.from_rpc(failure) from None

    def stream_sample(self, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        return self._connect().StreamSample(message, timeout=timeout, metadata=metadata)

    async def read(self, rpc: Any) -> Any:
        try:
            return await anext(aiter(rpc), None)
        except grpc.RpcError as failure:
            raise _errors.from_rpc(failure) from None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        self.closed = True
        if self._channel is None:
            return
        # A task that is cancelled before its first step would never tell its callers.
        await asyncio.sleep(0)
        for task in self._readers:
            task.cancel()
        await asyncio.gather(*self._readers, return_exceptions=True)
        await self._channel.close()

    def _connect(self) -> Any:
        """The stub."""
        if self.closed:
            raise _errors.closed()
        if self._stub is None:
            self._open_channel(grpc.aio)
        return self._stub

    def _open_stream(self) -> _Stream:
        stream = _Stream(self._connect().Multiplex(metadata=self.metadata))
        reader = asyncio.create_task(stream.run())
        self._readers.add(reader)
        reader.add_done_callback(self._readers.discard)
        return stream

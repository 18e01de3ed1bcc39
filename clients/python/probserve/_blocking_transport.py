"""The transport of `Client`, for any number of threads."""

import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from probserve import _decoding, _errors
from probserve._channel import Metadata
from probserve._decoding import Fields
from probserve._encoding import RPCS
from probserve._errors import Error
from probserve._multiplex import MultiplexStream, StreamPool
from probserve._requests import Request
from probserve._transport import Link, Transport
from probserve.v1.inference_pb2 import MultiplexRequest

_Waiter = SimpleQueue[Fields | Error]


class _Stream(MultiplexStream[_Waiter]):
    """gRPC's own thread takes its messages, and a thread of ours hands out its replies."""

    def __init__(
        self,
        start_rpc: Callable[[Iterator[MultiplexRequest]], Any],
        end_rpc: Callable[[Any], None],
        lock: threading.Lock,
    ) -> None:
        super().__init__()
        self._end_rpc = end_rpc
        self._lock = lock
        self._wakeup = threading.Condition(lock)
        self._rpc = start_rpc(self._messages())
        threading.Thread(target=self._read, name="probserve-replies", daemon=True).start()

    def _messages(self) -> Iterator[MultiplexRequest]:
        while True:
            with self._lock:
                while not (self.unsent or self.finished):
                    self._wakeup.wait()
                if not self.unsent:
                    return
                message = self._next_message()
            yield message

    def _read(self) -> None:
        error = None
        try:
            for response in self._rpc:
                with self._lock:
                    self._receive(response)
        except grpc.RpcError as failure:
            error = _errors.from_stream(failure)
        except ValueError:  # What gRPC raises for a read on a closed channel.
            error = _errors.closed()
        finally:
            with self._lock:
                self._end(error)
            self._end_rpc(self._rpc)

    def _wake_writer(self) -> None:
        self._wakeup.notify()

    def _deliver(
        self, waiters: Iterable[_Waiter | None], outcomes: Iterable[Fields | Error]
    ) -> None:
        for waiter, outcome in zip(waiters, outcomes, strict=True):
            if waiter is not None:
                waiter.put(outcome)


class BlockingTransport(Transport):
    """Calls that wait together share a message.

    A lone call is a unary RPC on its caller's thread, since a stream would hand it through three
    more.
    """

    def reset(self) -> None:
        super().reset()
        self._channel_lock = threading.Lock()
        self._stream_lock = threading.Lock()
        self._streams = StreamPool(
            lambda: _Stream(self._start_multiplex, self.end, self._stream_lock)
        )
        self._in_flight: set[Request] = set()

    async def send(self, request: Request, timeout: float | None) -> Fields:
        try:
            self._in_flight.add(request)
            if len(self._in_flight) > 1:
                return self._send_on_stream(request, timeout)
            rpc, message = RPCS[request.method], request.message()
            return _decoding.read_fields(self._invoke(rpc, message, timeout, self.metadata))
        finally:
            self._in_flight.discard(request)

    async def unary(self, rpc: str, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        return self._invoke(rpc, message, timeout, metadata)

    def stream_sample(self, message: Any, timeout: float | None, metadata: Metadata) -> Any:
        return self._invoke("StreamSample", message, timeout, metadata, streams=True)

    async def read(self, rpc: Any) -> Any:
        try:
            return next(rpc, None)
        except grpc.RpcError as failure:
            raise _errors.from_rpc(failure) from None
        except ValueError:  # What gRPC raises for a read on a closed channel.
            raise _errors.closed() from None

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def close(self) -> None:
        with self._channel_lock:
            self.closed = True
        for link in self._links.copy():
            link.channel.close()

    def pause(self, until: ExitStack) -> bool:
        until.enter_context(self._channel_lock)
        if self.closed or not self._links:
            return False
        with self._stream_lock:
            link, self._link = self._link, None
            self._streams.retire_all()

        def resume() -> None:
            self._link = link if link in self._links else None

        until.callback(resume)
        return True

    def _send_on_stream(self, request: Request, timeout: float | None) -> Fields:
        waiter: _Waiter = SimpleQueue()
        while True:
            with self._stream_lock:
                if self._link is not None:
                    stream = self._streams.pick()
                    call_id = stream.add(request, timeout, waiter)
                    break
            self._connect()  # This waits out a pause, during which replies need the stream lock.
        try:
            outcome = waiter.get(timeout=timeout)
        except BaseException as interruption:
            with self._stream_lock:
                stream.abandon(call_id)
            if isinstance(interruption, Empty):
                raise _errors.expired() from None
            raise
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def _start_multiplex(self, messages: Iterator[MultiplexRequest]) -> Any:
        return self._invoke("Multiplex", messages, None, self.metadata, streams=True)

    def _invoke(
        self,
        rpc: str,
        argument: Any,
        timeout: float | None,
        metadata: Metadata,
        streams: bool = False,
    ) -> Any:
        token = object()
        link = self._enter(token)
        try:
            result = getattr(link.stub, rpc)(argument, timeout, metadata)
            if streams:
                link.rpcs.add(result)
            return result
        except grpc.RpcError as failure:
            raise _errors.from_rpc(failure) from None
        except ValueError:  # What gRPC raises when another thread has just closed the channel.
            if self.closed:
                raise _errors.closed() from None
            raise
        finally:
            link.rpcs.discard(token)

    def _enter(self, token: object) -> Link:
        """The link for an RPC. One that is replaced is closed only when it holds no token."""
        while True:
            if (link := self._link) is None or self.closed:
                link = self._connect()
            link.rpcs.add(token)
            if link is self._link:
                return link
            link.rpcs.discard(token)

    def _connect(self) -> Link:
        with self._channel_lock:
            if self.closed:
                raise _errors.closed() from None
            self._link = self._link or self._new_link(grpc)
            return self._link

    def _open_link(self) -> Link:
        with self._channel_lock:
            return self._new_link(grpc)

    def _switch_to(self, link: Link) -> Link | None:
        with self._channel_lock:
            if self.closed or link not in self._links:  # A fork may have closed it.
                return link
            with self._stream_lock:
                old, self._link = self._link, link
                self._streams.retire_all()
        return old

    async def _finished(self, result: Any) -> None:
        """It has come already."""

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        def run() -> None:
            with suppress(StopIteration):
                work.send(None)

        threading.Thread(target=run, name="probserve-renewal", daemon=True).start()

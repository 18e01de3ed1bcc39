"""The transport of `Client`, for any number of threads."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from probserve import _decoding, _errors
from probserve._channel import Metadata, Tls
from probserve._decoding import Fields
from probserve._encoding import RPCS
from probserve._errors import Error
from probserve._multiplex import MultiplexStream, StreamPool
from probserve._requests import Request
from probserve._transport import Transport
from probserve.v1.inference_pb2 import MultiplexRequest

_Waiter = SimpleQueue[Fields | Error]


class _Stream(MultiplexStream[_Waiter]):
    """gRPC's own thread takes its messages, and a thread of ours hands out its replies."""

    def __init__(
        self, start_rpc: Callable[[Iterator[MultiplexRequest]], Any], lock: threading.Lock
    ) -> None:
        super().__init__()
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

    def __init__(self, address: str, token: str | None, tls: Tls | bool, max_bytes: int) -> None:
        super().__init__(address, token, tls, max_bytes)
        self._channel_lock = threading.Lock()
        self._stream_lock = threading.Lock()
        self._streams = StreamPool(lambda: _Stream(self._start_multiplex, self._stream_lock))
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
        return self._invoke("StreamSample", message, timeout, metadata)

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
        if self._channel is not None:
            self._channel.close()

    def _send_on_stream(self, request: Request, timeout: float | None) -> Fields:
        waiter: _Waiter = SimpleQueue()
        with self._stream_lock:
            stream = self._streams.pick()
            call_id = stream.add(request, timeout, waiter)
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
        return self._invoke("Multiplex", messages, None, self.metadata)

    def _invoke(self, rpc: str, argument: Any, timeout: float | None, metadata: Metadata) -> Any:
        if self._stub is None or self.closed:
            self._connect()
        try:
            return getattr(self._stub, rpc)(argument, timeout, metadata)
        except grpc.RpcError as failure:
            raise _errors.from_rpc(failure) from None
        except ValueError:  # What gRPC raises when another thread has just closed the channel.
            self._connect()
            raise

    def _connect(self) -> None:
        with self._channel_lock:
            if self.closed:
                raise _errors.closed() from None
            if self._stub is None:
                self._open_channel(grpc)

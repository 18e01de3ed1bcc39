"""`Multiplex` streams for blocking callers, on any number of threads."""

import threading
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from probserve import _errors
from probserve._errors import Error
from probserve._multiplex import Exchange, Rotation
from probserve._requests import Question
from probserve.v1.inference_pb2 import MultiplexRequest

StartRpc = Callable[[Iterator[MultiplexRequest]], Any]


class _Stream(Exchange[SimpleQueue[Any]]):
    """gRPC's own thread takes its messages, and a thread of ours hands out its replies."""

    def __init__(self, start_rpc: StartRpc, lock: threading.Lock) -> None:
        super().__init__()
        self._lock = lock
        self.wake = threading.Condition(lock)
        self._rpc = start_rpc(self._messages())
        threading.Thread(target=self._read, name="probserve-replies", daemon=True).start()

    def _messages(self) -> Iterator[MultiplexRequest]:
        while True:
            with self._lock:
                while not (self.unsent or self.finished):
                    self.wake.wait()
                if not self.unsent:
                    return
                message = self.take()
            yield message

    def _read(self) -> None:
        error = None
        try:
            for response in self._rpc:
                with self._lock:
                    for waiter, outcome in self.outcomes(response):
                        waiter.put(outcome)
                    if self.finished:
                        self.wake.notify()
        except grpc.RpcError as failure:
            error = _errors.from_stream(failure)
        except ValueError:  # What gRPC raises for a read on a closed channel.
            error = _errors.closed()
        finally:
            with self._lock:
                for waiter, outcome in self.end(error):
                    waiter.put(outcome)
                self.wake.notify()

    def retire(self) -> None:
        self.accepting = False
        self.wake.notify()


class Streams:
    """Sends calls over a few shared streams. Calls that wait together share a message."""

    def __init__(self, start_rpc: StartRpc) -> None:
        self._lock = threading.Lock()
        self._rotation = Rotation(lambda: _Stream(start_rpc, self._lock), _Stream.retire)

    def call(self, question: Question, timeout: float | None) -> Any:
        """The call's results by name. Raises `Error`."""
        waiter: SimpleQueue[Any] = SimpleQueue()
        with self._lock:
            stream = self._rotation.current()
            call_id = stream.add(question, timeout, waiter)
            stream.wake.notify()
        try:
            outcome = waiter.get(timeout=timeout)
        except BaseException as interruption:
            with self._lock:
                stream.abandon(call_id)
                stream.wake.notify()
            if isinstance(interruption, Empty):
                raise _errors.expired() from None
            raise
        if isinstance(outcome, Error):
            raise outcome
        return outcome

"""The bookkeeping of `Multiplex` streams, shared by the blocking and the asyncio client.

Nothing here waits or locks: the owner of a stream makes sure that one thread uses it at a time.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import grpc

from probserve import _errors
from probserve._errors import Error
from probserve._requests import Call
from probserve.v1.inference_pb2 import MultiplexRequest, MultiplexResponse

LARGE_CALL_BYTES = 1 << 20
"""A larger call travels alone, so that it neither delays nor, if refused, ends a shared stream."""

_MESSAGE_BYTES = 1 << 20
_MESSAGE_CALLS = 1024

# A stream stays with one replica. Keeping several, and replacing each after a while, is what
# spreads calls over the replicas and brings new replicas into use.
_STREAMS = 4
_STREAM_SECONDS = 2.0

W = TypeVar("W")


class Exchange(Generic[W]):
    """One stream's unsent messages, and a waiter `W` for each of its unanswered calls."""

    def __init__(self) -> None:
        self.unsent: deque[MultiplexRequest] = deque()
        self.accepting = True
        self.opened = time.monotonic()
        self._waiters: dict[int, W] = {}
        self._ids = itertools.count(1)
        self._room = 0

    def add(self, call: Call, size: int, timeout: float | None, waiter: W) -> int:
        """Packs a call of `size` bytes into the next message, and returns its id."""
        call.id = call_id = next(self._ids)
        if timeout is not None:
            call.timeout_seconds = timeout
        # Charging each call a least size bounds a message's calls as well as its bytes.
        size = max(size, _MESSAGE_BYTES // _MESSAGE_CALLS)
        if not self.unsent or size > self._room:
            self.unsent.append(MultiplexRequest())
            self._room = _MESSAGE_BYTES
        self._room -= size
        self.unsent[-1].calls.append(call)
        self._waiters[call_id] = waiter
        return call_id

    def abandon(self, call_id: int) -> None:
        """Forgets an unanswered call, and asks the server to drop it."""
        if self._waiters.pop(call_id, None) is not None:
            self.unsent.append(MultiplexRequest(cancel=[call_id]))
            self._room = 0

    @property
    def finished(self) -> bool:
        """Whether nothing more can need sending, not even a cancellation."""
        return not (self.accepting or self.unsent or self._waiters)

    def outcomes(self, response: MultiplexResponse) -> Iterator[tuple[W, Any]]:
        """Each reply's waiter, with its response message or its `Error`."""
        if response.closing:
            self.accepting = False
        for reply in response.replies:
            waiter = self._waiters.pop(reply.id, None)
            if waiter is None:
                continue
            name = reply.WhichOneof("outcome") or "error"
            if name == "error":
                yield waiter, _errors.from_number(reply.error.code, reply.error.message)
            else:
                yield waiter, getattr(reply, name)

    def end(self, error: Error | None) -> Iterator[tuple[W, Error]]:
        """The stream is over: each waiter that is left, with an error of its own."""
        self.accepting = False
        self.unsent.clear()
        error = error or Error(grpc.StatusCode.UNAVAILABLE, "the server ended the stream")
        while self._waiters:
            yield self._waiters.popitem()[1], Error(error.code, error.message)


S = TypeVar("S", bound=Exchange[Any])


class Rotation(Generic[S]):
    """Chooses the stream for each call: the same one until its message leaves, then the next."""

    def __init__(self, open_stream: Callable[[], S], retire: Callable[[S], None]) -> None:
        self._open = open_stream
        self._retire = retire
        self._streams: deque[S] = deque()

    def current(self) -> S:
        streams = self._streams
        if streams and streams[-1].unsent and streams[-1].accepting:
            return streams[-1]
        if len(streams) == _STREAMS:
            oldest = streams.popleft()
            if oldest.accepting and time.monotonic() - oldest.opened < _STREAM_SECONDS:
                streams.append(oldest)
                return oldest
            self._retire(oldest)
        streams.append(self._open())
        return streams[-1]

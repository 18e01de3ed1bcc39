"""The bookkeeping of `Multiplex` streams, shared by the blocking and the asyncio client.

Nothing here waits or locks: the owner of a stream makes sure that one thread uses it at a time.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import grpc

from probserve import _errors, _results
from probserve._errors import Error
from probserve._requests import Call, Question
from probserve._results import Fields
from probserve.v1.inference_pb2 import MultiplexRequest, MultiplexResponse

_MESSAGE_BYTES = 1 << 20
_MESSAGE_CALLS = 1024
_STACK_CALLS = 64
_DEADLINE_GRAIN = 0.005  # Seconds.

# A stream stays with one replica. Keeping several, and replacing each after a while, is what
# spreads calls over the replicas and brings new replicas into use.
_STREAMS = 4
_STREAM_SECONDS = 2.0

W = TypeVar("W")


def can_share(question: Question) -> bool:
    """A large call travels alone, so that it neither delays nor ends a shared stream."""
    return question.stack_key is not None or question.size() <= _MESSAGE_BYTES


class _Stack:
    """Calls of one row that differ only in that row and their seed, sent as a single call."""

    def __init__(self, call: Call, method: str) -> None:
        self.call = call
        self.first_id = call.id
        self.questions: list[Question] = []
        self._values: list[bytes] = []
        self._given: list[bytes] = []
        self._method = method

    def add(self, question: Question) -> int:
        # The bytes are taken now, since the caller's array may change before they are sent.
        if question.values is not None:
            self._values.append(question.values.tobytes())
        if question.given is not None:
            self._given.append(question.given.tobytes())
        self.questions.append(question)
        return self.first_id + len(self.questions) - 1

    def seal(self) -> None:
        if (count := len(self.questions)) == 1:
            return
        self.call.count = count
        if self._method == "sample":
            self.call.seeds.extend([question.seed or 0 for question in self.questions])
        for field, rows in (("values", self._values), ("given", self._given)):
            if rows:
                tensor = getattr(getattr(self.call, self._method), field).tensor
                tensor.shape[:] = (count, *getattr(self.questions[0], field).shape)
                tensor.data = b"".join(rows)


class Exchange(Generic[W]):
    """One stream's unsent messages, and a waiter `W` for each of its unanswered calls."""

    def __init__(self) -> None:
        self.unsent: deque[MultiplexRequest] = deque()
        self.accepting = True
        self.opened = time.monotonic()
        self._waiters: dict[int, W] = {}
        self._ids = itertools.count(0, _STACK_CALLS)
        self._room = 0
        self._stacks: dict[object, _Stack] = {}

    def add(self, question: Question, timeout: float | None, waiter: W) -> int:
        """Packs a call into the next message, and returns its id."""
        if question.stack_key is None:
            call_id = self._pack(question.encode(), timeout, 1).id
        else:
            call_id = self._stack_for(question, timeout).add(question)
        self._waiters[call_id] = waiter
        return call_id

    def take(self) -> MultiplexRequest:
        """The next message to send."""
        self._seal()
        return self.unsent.popleft()

    def abandon(self, call_id: int) -> None:
        """Forgets an unanswered call, and asks the server to drop it."""
        if self._waiters.pop(call_id, None) is not None:
            if not self.unsent:
                self.unsent.append(MultiplexRequest())
            self.unsent[-1].cancel.append(call_id)

    @property
    def finished(self) -> bool:
        """Whether nothing more can need sending, not even a cancellation."""
        return not (self.accepting or self.unsent or self._waiters)

    def outcomes(self, response: MultiplexResponse) -> Iterator[tuple[W, Fields | Error]]:
        """Each answered call's waiter, with its results or its error."""
        if response.closing:
            self.accepting = False
        for reply in response.replies:
            for call_id, outcome in enumerate(_read_reply(reply), reply.id):
                if (waiter := self._waiters.pop(call_id, None)) is not None:
                    yield waiter, outcome

    def end(self, error: Error | None) -> Iterator[tuple[W, Error]]:
        """The stream is over: each waiter that is left, with an error of its own."""
        self.accepting = False
        self.unsent.clear()
        error = error or Error(grpc.StatusCode.UNAVAILABLE, "the server ended the stream")
        while self._waiters:
            yield self._waiters.popitem()[1], type(error)(error.code, error.message)

    def _stack_for(self, question: Question, timeout: float | None) -> _Stack:
        # A stack has one deadline. Rounded up, it is never earlier than any caller's own.
        timeout = timeout and math.ceil(timeout / _DEADLINE_GRAIN) * _DEADLINE_GRAIN
        key = (question.stack_key, timeout)
        stack = self._stacks.get(key)
        if stack is None or len(stack.questions) == _STACK_CALLS:
            if stack is not None:
                self._stacks.pop(key).seal()
            call = self._pack(question.encode(), timeout, _STACK_CALLS)
            stack = self._stacks[key] = _Stack(call, question.method)
        return stack

    def _pack(self, call: Call, timeout: float | None, copies: int) -> Call:
        """Adds `call` to a message with room for that many like it, and returns the copy there."""
        # Charging each call a least size bounds a message's calls as well as its bytes.
        size = copies * max(call.ByteSize(), _MESSAGE_BYTES // _MESSAGE_CALLS)
        if not self.unsent or size > self._room:
            self.unsent.append(MultiplexRequest())
            self._room = _MESSAGE_BYTES
        self._room -= size
        packed: Call = self.unsent[-1].calls.add(id=next(self._ids), timeout_seconds=timeout)
        packed.MergeFrom(call)
        return packed

    def _seal(self) -> None:
        while self._stacks:
            self._stacks.popitem()[1].seal()


def _read_reply(reply: MultiplexResponse.Reply) -> Sequence[Fields | Error]:
    name, count = reply.WhichOneof("outcome") or "error", reply.count or 1
    if name == "error":
        return [_errors.from_number(reply.error.code, reply.error.message) for _ in range(count)]
    found = _results.read_fields(getattr(reply, name))
    return [found] if count == 1 else _results.split_fields(found, count)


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

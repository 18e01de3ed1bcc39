"""One `Multiplex` stream: many calls a message, each with its own id, deadline and status."""

import asyncio
import functools
import math
from collections import deque
from collections.abc import AsyncIterator

from probserve.v1.inference_pb2 import MultiplexRequest, MultiplexResponse
from probserve_server.errors import Failure, InvalidInput, as_failure
from probserve_server.rpc import codec, statuses
from probserve_server.rpc.handlers import Send
from probserve_server.runtime.dispatcher import Dispatcher
from probserve_server.runtime.ticket import Outcome, Ticket

_MESSAGE_BYTES = 1 << 20  # Replies share a message up to this size; a larger one travels alone.
_REPLY_BYTES = 256
_ERROR_BYTES = 1024
_BACKLOG_BYTES = 4 << 20  # With more than this unsent, the stream's calls are not read.
_CALLS_PER_TURN = 512  # A long message must not keep the event loop to itself.


class MultiplexStream:
    def __init__(self, dispatcher: Dispatcher, max_message_bytes: int) -> None:
        self._dispatcher = dispatcher
        self._message_bytes = min(_MESSAGE_BYTES, max_message_bytes)
        self._tickets: dict[int, Ticket] = {}
        self._unsent: deque[MultiplexResponse] = deque()
        self._sizes: deque[int] = deque()
        self._backlog = 0
        self._has_work = asyncio.Event()
        self._has_room = asyncio.Event()
        self._reading = True

    async def serve(self, requests: AsyncIterator[MultiplexRequest], send: Send) -> None:
        """Returns when no more calls will come and every call has its reply."""
        self._reader = asyncio.create_task(self._read(requests))
        self._reader.add_done_callback(self._stop_reading)
        try:
            while self._reading or self._tickets or self._unsent:
                if self._unsent:
                    size = self._sizes.popleft()
                    await send(self._unsent.popleft())
                    self._backlog -= size
                    self._has_room.set()
                else:
                    self._has_work.clear()
                    await self._has_work.wait()
            if not self._reader.cancelled():
                self._reader.result()
        finally:
            self._reader.cancel()
            for ticket in self._tickets.values():
                ticket.cancelled = True
            self._tickets.clear()

    def announce_closing(self) -> None:
        self._message_with_room(_REPLY_BYTES).closing = True

    def close(self) -> None:
        """Ends the stream once the calls that it has accepted are answered."""
        self._reader.cancel()

    def _stop_reading(self, _: object) -> None:
        self._reading = False
        self._has_work.set()

    async def _read(self, requests: AsyncIterator[MultiplexRequest]) -> None:
        async for message in requests:
            for count, call in enumerate(message.calls, 1):
                while self._backlog > _BACKLOG_BYTES:
                    self._has_room.clear()
                    await self._has_room.wait()
                self._start(call)
                if not count % _CALLS_PER_TURN:
                    await asyncio.sleep(0)
            for call_id in message.cancel:
                if call_id in self._tickets:
                    self._tickets[call_id].cancelled = True

    def _start(self, call: MultiplexRequest.Call) -> None:
        call_id, method = call.id, call.WhichOneof("request")
        if method is None:
            self._fail(call_id, InvalidInput("the call has no request"))
            return
        request = getattr(call, method)
        try:
            if call_id in self._tickets:
                raise InvalidInput(f"id: {call_id} belongs to a call that is not answered yet")
            timeout = call.timeout_seconds if call.HasField("timeout_seconds") else None
            if timeout is not None and math.isnan(timeout):
                raise InvalidInput("timeout_seconds: got nan; expected seconds")
            decoded, raw = codec.read_call(method, request)
            reply = functools.partial(self._reply, call_id, method, raw)
            self._tickets[call_id] = self._dispatcher.submit(decoded, timeout, reply)
        except Exception as error:
            self._fail(call_id, self._dispatcher.refusal(request.model, method, error))

    def _reply(self, call_id: int, method: str, raw: bool, outcome: Outcome, size: int) -> None:
        if self._tickets.pop(call_id, None) is None:
            return
        if isinstance(outcome, Failure):
            self._fail(call_id, outcome)
            return
        reply = self._message_with_room(size + _REPLY_BYTES).replies.add(id=call_id)
        try:
            codec.write_outputs(getattr(reply, method), outcome, raw)
        except Exception as error:
            _write_error(reply, as_failure(error))

    def _fail(self, call_id: int, failure: Failure) -> None:
        _write_error(self._message_with_room(_ERROR_BYTES).replies.add(id=call_id), failure)

    def _message_with_room(self, size: int) -> MultiplexResponse:
        if not self._unsent or self._sizes[-1] + size > self._message_bytes:
            self._unsent.append(MultiplexResponse())
            self._sizes.append(0)
            self._has_work.set()
        self._sizes[-1] += size
        self._backlog += size
        return self._unsent[-1]


def _write_error(reply: MultiplexResponse.Reply, failure: Failure) -> None:
    reply.error.code = statuses.status(failure).value[0]
    reply.error.message = statuses.message(failure)

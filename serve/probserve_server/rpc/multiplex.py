"""One `Multiplex` stream: many calls a message, each with its own id, deadline and status."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from time import monotonic

from probserve.v1.inference_pb2 import MultiplexRequest
from probserve_server.errors import Failure, InvalidInput
from probserve_server.models.calls import Call
from probserve_server.rpc import codec, stacks
from probserve_server.rpc.handlers import Send
from probserve_server.rpc.outbox import Outbox
from probserve_server.rpc.stacks import Stack
from probserve_server.runtime.dispatcher import Dispatcher
from probserve_server.runtime.ticket import Outcome, Ticket

_CALLS_PER_TURN = 512  # A long message must not keep the event loop to itself.


@dataclass(slots=True)
class _Pending:
    """An unanswered call, or a stack that is running as one."""

    call_id: int
    raw: bool
    deadline: float
    stack: Stack | None = None


class MultiplexStream:
    def __init__(self, dispatcher: Dispatcher, outbox: Outbox) -> None:
        self.outbox = outbox
        self._dispatcher = dispatcher
        self._tickets: dict[int, Ticket] = {}
        self._reading = True

    async def serve(self, requests: AsyncIterator[MultiplexRequest], send: Send) -> None:
        """Returns when no more calls will come and every call has its reply."""
        outbox = self.outbox
        self._reader = asyncio.create_task(self._read(requests))
        self._reader.add_done_callback(self._stop_reading)
        try:
            while self._reading or self._tickets or outbox.messages:
                if outbox.messages:
                    await outbox.send_next(send)
                else:
                    outbox.changed.clear()
                    await outbox.changed.wait()
            if not self._reader.cancelled():
                self._reader.result()
        finally:
            self._reader.cancel()
            for ticket in self._tickets.values():
                ticket.cancel()
            self._tickets.clear()
            outbox.discard()

    def close(self) -> None:
        """Ends the stream once the calls that it has accepted are answered."""
        self._reader.cancel()

    def _stop_reading(self, _: object) -> None:
        self._reading = False
        self.outbox.changed.set()

    async def _read(self, requests: AsyncIterator[MultiplexRequest]) -> None:
        async for message in requests:
            started = 0
            for call in message.calls:
                # A caller that does not read its replies gets to start nothing more.
                if self.outbox.is_full:
                    await self.outbox.wait_for_room()
                started += self._start(call)
                if started >= _CALLS_PER_TURN:
                    started = 0
                    await asyncio.sleep(0)
            for call_id in set(message.cancel):
                if call_id in self._tickets:
                    self._tickets[call_id].cancel()

    def _start(self, message: MultiplexRequest.Call) -> int:
        """Returns how many calls the message stood for."""
        call_id, method = message.id, message.WhichOneof("request")
        count = message.count if 1 < message.count <= stacks.MOST_CALLS else 1
        if method is None:
            self.outbox.fail(call_id, count, InvalidInput("the call has no request"))
            return count
        request = getattr(message, method)
        try:
            deadline = self._check(message, count)
            call, raw = codec.read_call(method, request)
            stack = Stack(call, count, message.seeds[:]) if count > 1 else None
        except Exception as error:
            self.outbox.fail(
                call_id, count, self._dispatcher.refusal(request.model, method, error, count)
            )
            return count
        if stack is None:
            self._start_one(call, _Pending(call_id, raw, deadline))
        else:
            self._start_stack(stack, _Pending(call_id, raw, deadline, stack))
        return count

    def _check(self, message: MultiplexRequest.Call, count: int) -> float:
        """Checks what surrounds the request, and returns its deadline."""
        if (message.count or 1) != count or message.id + count > 2**63:
            raise InvalidInput(f"count: got {message.count}; expected up to {stacks.MOST_CALLS}")
        if not self._tickets.keys().isdisjoint(range(message.id, message.id + count)):
            raise InvalidInput(f"id: {message.id} belongs to a call that is not answered yet")
        if not message.HasField("timeout_seconds"):
            return math.inf
        if math.isnan(message.timeout_seconds):
            raise InvalidInput("timeout_seconds: got nan; expected seconds")
        return monotonic() + message.timeout_seconds

    def _start_one(self, call: Call, pending: _Pending, counted: bool = False) -> None:
        try:
            self._submit(call, pending).started = counted
        except Exception as error:
            self.outbox.fail(
                pending.call_id, 1, self._dispatcher.refusal(call.model, call.method, error)
            )

    def _start_stack(self, stack: Stack, pending: _Pending) -> None:
        if (call := stack.as_one()) is not None:
            with contextlib.suppress(Exception):  # Alone, each call will get its own reason.
                self._submit(call, pending)
                return
        self._start_each(stack, pending, counted=False)

    def _start_each(self, stack: Stack, pending: _Pending, counted: bool) -> None:
        for index in range(stack.count):
            member = _Pending(pending.call_id + index, pending.raw, pending.deadline)
            self._start_one(stack.member(index), member, counted)

    def _submit(self, call: Call, pending: _Pending) -> Ticket:
        reply = partial(self._reply, pending, call.method, call.count)
        ticket = self._dispatcher.submit(call, pending.deadline, reply)
        self._tickets.update(
            dict.fromkeys(range(pending.call_id, pending.call_id + call.count), ticket)
        )
        return ticket

    def _reply(
        self, pending: _Pending, method: str, count: int, outcome: Outcome, size: int
    ) -> None:
        call_id = pending.call_id
        if call_id not in self._tickets:
            return
        for member in range(call_id, call_id + count):
            del self._tickets[member]
        if pending.stack is not None and isinstance(outcome, InvalidInput):
            self._start_each(pending.stack, pending, counted=True)
        elif isinstance(outcome, Failure):
            self.outbox.fail(call_id, count, outcome)
        else:
            if pending.stack is not None:
                outcome.pop("seed", None)
            self.outbox.answer(call_id, count, method, outcome, pending.raw, size)

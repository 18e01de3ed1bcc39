"""A `Multiplex` stream's replies, packed into messages until they can be sent."""

import asyncio
from collections import deque

from probserve.v1.inference_pb2 import MultiplexResponse
from probserve_server.errors import Failure, as_failure
from probserve_server.models.calls import Outputs
from probserve_server.rpc import codec, statuses
from probserve_server.rpc.handlers import Send
from probserve_server.runtime.admission import Load

_MESSAGE_BYTES = 1 << 20  # Replies share a message up to this size; a larger one travels alone.
_REPLY_BYTES = 256
_ERROR_BYTES = 4096
_BACKLOG_BYTES = 4 << 20


class Outbox:
    """Sizes are upper bounds. A reply is for the `count` calls from `call_id` up."""

    def __init__(self, max_message_bytes: int, load: Load) -> None:
        """What is unsent counts towards the server's `load`."""
        self._load = load
        self.changed = asyncio.Event()
        self.messages: deque[MultiplexResponse] = deque()
        self._message_bytes = min(_MESSAGE_BYTES, max_message_bytes)
        self._sizes: deque[int] = deque()
        self._backlog = 0
        self._sent = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self._backlog > _BACKLOG_BYTES

    async def wait_for_room(self) -> None:
        while self.is_full:
            self._sent.clear()
            await self._sent.wait()

    async def send_next(self, send: Send) -> None:
        size = self._sizes.popleft()
        await send(self.messages.popleft())
        self._add_backlog(-size)
        self._sent.set()

    def answer(
        self, call_id: int, count: int, method: str, outputs: Outputs, raw: bool, size: int
    ) -> None:
        reply = self._reply(call_id, count, size + _REPLY_BYTES)
        try:
            codec.write_outputs(getattr(reply, method), outputs, raw)
        except Exception as error:
            _write_error(reply, as_failure(error))

    def fail(self, call_id: int, count: int, failure: Failure) -> None:
        _write_error(self._reply(call_id, count, _ERROR_BYTES), failure)

    def discard(self) -> None:
        """The stream is over, and nothing more will be added."""
        self._add_backlog(-self._backlog)

    def announce_closing(self) -> None:
        self._message_with_room(_REPLY_BYTES).closing = True

    def _reply(self, call_id: int, count: int, size: int) -> MultiplexResponse.Reply:
        replies = self._message_with_room(size).replies
        return replies.add(id=call_id, count=count if count > 1 else 0)

    def _message_with_room(self, size: int) -> MultiplexResponse:
        if not self.messages or self._sizes[-1] + size > self._message_bytes:
            self.messages.append(MultiplexResponse())
            self._sizes.append(0)
            self.changed.set()
        self._sizes[-1] += size
        self._add_backlog(size)
        return self.messages[-1]

    def _add_backlog(self, size: int) -> None:
        self._backlog += size
        self._load.bytes += size


def _write_error(reply: MultiplexResponse.Reply, failure: Failure) -> None:
    reply.error.code = statuses.status(failure).value[0]
    reply.error.message = statuses.message(failure)

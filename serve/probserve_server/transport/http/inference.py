"""The routes that carry a call: the three methods in plain JSON, and Open Inference's `infer`."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from aiohttp import web

from probserve_server.engine.grouping import results_of
from probserve_server.engine.request import Request
from probserve_server.errors import Failure
from probserve_server.models.calls import SCORE, Call, Outputs
from probserve_server.transport.codecs.json import calls, parsing, writing
from probserve_server.transport.codecs.open_inference import rest
from probserve_server.transport.codecs.open_inference.codec import reference
from probserve_server.transport.http.body import read_body
from probserve_server.transport.http.exchange import EVENTS, Exchange, event

# A request takes several turns of the loop to get in and out of aiohttp. Without this wait, callers
# that are a turn apart stay apart, and each set of them pays for a step of its own.
_LINGER_TURNS = 4


class HttpCall(Request):
    """A call that has an exchange to itself. Use it in a `with`, which cancels it if need be."""

    _outputs: Outputs | None = None
    _failure: Failure | None = None

    def __init__(self, exchange: Exchange, call: Call) -> None:
        self._exchange = exchange
        self._engine = exchange.server.engine
        self._news = exchange.server.loop.create_future()
        self.call, self.account = call, exchange.connection.account
        self.origin, self.deadline = exchange.origin, exchange.deadline

    def __enter__(self) -> "HttpCall":
        self._exchange.release()  # The engine takes over the charge for what the body held.
        is_alone = len(self._exchange.server.connections) == 1
        self._engine.submit((self,), 0 if is_alone else _LINGER_TURNS)
        return self

    def __exit__(self, *_: object) -> None:
        if not self.done:
            self._engine.cancel(self, self._exchange.why_cancelled)
        # They are not charged any more, and the answer may take long to send.
        self.call = Call(self.call.model, self.call.method)

    async def outputs(self) -> Outputs:
        await self._news
        return self._result()

    def resolve(self, outputs: Outputs, row: int | None) -> None:
        self._outputs = outputs if row is None else results_of(outputs, row)
        self._wake()

    def reject(self, failure: Failure) -> None:
        self._failure = failure
        self._wake()

    def _result(self) -> Outputs:
        if self._failure:
            raise self._failure
        assert self._outputs is not None
        return self._outputs

    def _wake(self) -> None:
        if not self._news.done():
            self._news.set_result(None)


class StreamingCall(HttpCall):
    """Each step's tokens are an event. The last event is `done`, or else `error`."""

    def __init__(
        self, exchange: Exchange, call: Call, as_sent: Callable[[Outputs], Outputs]
    ) -> None:
        super().__init__(exchange, call)
        self._as_sent = as_sent
        self._unsent = bytearray()
        self._last: Outputs = {}

    def report(self, progress: Outputs) -> None:
        self._last = self._as_sent(progress)
        data = event(self._last)
        if self._exchange.abort_reason or self.cancellation:
            return
        if self._exchange.try_to_hold(len(data), admitted=True):
            self._unsent += data
            self._wake()
        else:
            self._exchange.abort(self._exchange.out_of_memory())

    async def send_events(self) -> web.StreamResponse:
        exchange = self._exchange
        # A proxy that buffered the events would deliver them all at the end.
        exchange.headers |= {"Content-Type": EVENTS, "Cache-Control": "no-cache"}
        exchange.headers["X-Accel-Buffering"] = "no"
        while self._unsent or not self.done:
            await self._news
            self._news = exchange.server.loop.create_future()
            data, self._unsent = bytes(self._unsent), bytearray()
            if data:
                await exchange.write(data)
                exchange.release(len(data))
        self._result()
        return await exchange.end(event(self._last | {"tokens": []}, b"done"))


async def plain(method: str, exchange: Exchange, model: str) -> web.StreamResponse:
    engine = exchange.server.engine
    try:
        if exchange.request.query_string:
            calls.refuse_in_query(exchange.request.query)
        body = await read_body(exchange, exchange.connection.ingress.max_request_bytes)
        if len(body) > parsing.SMALL_BYTES:
            await _in_turns(parsing.measure(body, engine.limits))
        members = parsing.parse_object(body)
        del body
        call = calls.read_call(model, method, members, engine.limits)
    except Failure as failure:
        raise engine.refusal(model, method, failure) from None
    as_sent = _with_seed_as_text if type(members.get("seed")) is str else _unchanged
    request = StreamingCall(exchange, call, as_sent) if call.stream else HttpCall(exchange, call)
    del members, call
    with request:
        if isinstance(request, StreamingCall):
            return await request.send_events()
        outputs = await request.outputs()
    return await exchange.send(as_sent(calls.write_outputs(outputs)))


async def infer(exchange: Exchange, model: str, version: str = "") -> web.StreamResponse:
    engine, name = exchange.server.engine, reference(model, version)
    method = SCORE  # Where a refusal is counted until the method is known.
    try:
        body = await read_body(exchange, exchange.connection.ingress.max_request_bytes)
        text, binary = rest.split(body, exchange.request.headers.get(rest.JSON_BYTES))
        if len(text) > parsing.SMALL_BYTES:
            await _in_turns(parsing.measure(text, engine.limits))
        sent = rest.InferRequest(name, parsing.parse_object(text, bare_nan=True), binary)
        method = sent.method
        wanted, call = sent.read_wanted(engine.catalog), sent.read_call(engine.limits)
    except Failure as failure:
        raise engine.refusal(name, method, failure) from None
    call.size += wanted.size
    exchange.deadline = min(exchange.deadline, exchange.started + wanted.timeout)
    request = HttpCall(exchange, call)
    del body, text, binary, sent, call
    with request:
        outputs = await request.outputs()
    try:
        document, tensors = rest.write_response(wanted, outputs)
    except Failure as failure:
        raise engine.refusal(name, method, failure) from None
    if tensors:
        return await _send_binary(exchange, document, tensors)
    return await exchange.send(document, writing.cells(outputs) + len(wanted.id) // 8)


async def _send_binary(
    exchange: Exchange, document: dict[str, Any], tensors: list[bytes]
) -> web.StreamResponse:
    text = writing.dumps(document)
    size = len(text) + sum(map(len, tensors))
    exchange.headers |= {
        "Content-Type": "application/octet-stream",
        rest.JSON_BYTES: str(len(text)),
    }
    if size <= parsing.SMALL_BYTES:
        return exchange.respond_with(b"".join([text, *tensors]))
    exchange.headers["Content-Length"] = str(size)
    return await exchange.send_pieces([text, *tensors], held_bytes=2 * size)


async def _in_turns(work: Iterator[None]) -> None:
    for _ in work:
        await asyncio.sleep(0)


def _with_seed_as_text(outputs: Outputs) -> Outputs:
    """A caller that sends its seed as a string may be unable to read it back as a number."""
    return outputs | {"seed": str(outputs["seed"])}


def _unchanged(outputs: Outputs) -> Outputs:
    return outputs

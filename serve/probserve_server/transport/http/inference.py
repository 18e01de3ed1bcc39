"""The routes that carry a call: the three methods in plain JSON, and Open Inference's `infer`."""

from collections.abc import Callable
from typing import Any

from aiohttp import web

from probserve_server.errors import Failure
from probserve_server.models.calls import SCORE, Call, Outputs
from probserve_server.transport.codecs.json import calls, parsing, writing
from probserve_server.transport.codecs.open_inference import rest
from probserve_server.transport.codecs.open_inference.codec import reference
from probserve_server.transport.http.body import in_turns, read_body, read_object
from probserve_server.transport.http.columns import ColumnNames
from probserve_server.transport.http.exchange import Exchange, event
from probserve_server.transport.http.submitting import HttpCall, StreamingCall


class _EventStream(StreamingCall[bytes]):
    """Each step's tokens are an event. The last event is `done`, or else `error`."""

    def __init__(
        self, exchange: Exchange, call: Call, as_sent: Callable[[Outputs], Outputs]
    ) -> None:
        super().__init__(exchange, call)
        self._as_sent = as_sent
        self._last: Outputs = {}

    def report(self, progress: Outputs) -> None:
        self._last = self._as_sent(progress)
        data = event(self._last)
        self._keep(data, len(data))

    async def send_events(self) -> web.StreamResponse:
        exchange = self._exchange
        exchange.expect_events()
        while events := await self.next_reports():
            await exchange.write(b"".join(events))
        return await exchange.end(event(self._last | {"tokens": []}, b"done"))


async def plain(method: str, exchange: Exchange, model: str) -> web.StreamResponse:
    engine = exchange.server.engine
    try:
        if exchange.request.query_string:
            calls.refuse_in_query(exchange.request.query)
        members = await read_object(exchange)
        call = calls.read_call(model, method, members, engine.limits)
    except Failure as failure:
        raise engine.refusal(model, method, failure) from None
    as_sent = _with_seed_as_text if type(members.get("seed")) is str else _unchanged
    request = _EventStream(exchange, call, as_sent) if call.stream else HttpCall(exchange, call)
    del members, call
    columns = ColumnNames(engine.catalog, model)
    with request:
        if isinstance(request, _EventStream):
            return await request.send_events()
        outputs = await request.outputs()
    return await exchange.send(
        as_sent(calls.write_outputs(outputs, columns.of(outputs["version"])))
    )


async def infer(exchange: Exchange, model: str, version: str = "") -> web.StreamResponse:
    engine, name = exchange.server.engine, reference(model, version)
    method = SCORE  # Where a refusal is counted until the method is known.
    try:
        body = await read_body(exchange, exchange.connection.ingress.max_request_bytes)
        text, binary = rest.split(body, exchange.request.headers.get(rest.JSON_BYTES))
        if len(text) > parsing.SMALL_BYTES:
            await in_turns(parsing.measure(text, engine.limits))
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


def _with_seed_as_text(outputs: Outputs) -> Outputs:
    """A caller that sends its seed as a string may be unable to read it back as a number."""
    return outputs | {"seed": str(outputs["seed"])}


def _unchanged(outputs: Outputs) -> Outputs:
    return outputs

"""The servicer of `probserve.v1.InferenceService`. `handlers` describes its methods' forms."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Any

from probserve.v1 import inference_pb2 as pb
from probserve.v1 import models_pb2
from probserve_server.compute.counter import RequestCounter
from probserve_server.errors import Failure
from probserve_server.limits import Limits
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Call, Outputs
from probserve_server.rpc import codec, descriptions
from probserve_server.rpc.handlers import Send, deadline_passed
from probserve_server.rpc.multiplex import MultiplexStream
from probserve_server.rpc.outbox import Outbox
from probserve_server.runtime.catalog import Catalog
from probserve_server.runtime.dispatcher import Dispatcher
from probserve_server.runtime.ticket import Outcome


class InferenceServicer:
    def __init__(
        self, dispatcher: Dispatcher, catalog: Catalog, counter: RequestCounter, limits: Limits
    ) -> None:
        self.streams: set[MultiplexStream] = set()
        self.closing = False
        self.unfinished = 0
        """Accepted RPCs, other than `Multiplex`, whose answers are not yet wholly sent."""
        self.dispatcher = dispatcher
        self.catalog = catalog
        self._counter = counter
        self._limits = limits

    async def Score(self, request: pb.ScoreRequest, context: Any) -> Any:
        return await self._answer(SCORE, request, context, pb.ScoreResponse())

    async def Sample(self, request: pb.SampleRequest, context: Any) -> Any:
        return await self._answer(SAMPLE, request, context, pb.SampleResponse())

    async def Responsibilities(self, request: pb.ResponsibilitiesRequest, context: Any) -> Any:
        return await self._answer(RESPONSIBILITIES, request, context, pb.ResponsibilitiesResponse())

    async def StreamSample(self, request: pb.StreamSampleRequest, context: Any, send: Send) -> None:
        steps: asyncio.Queue[pb.StreamSampleResponse | None] = asyncio.Queue()

        def on_progress(progress: Outputs) -> None:
            steps.put_nowait(pb.StreamSampleResponse(**progress))

        call, _ = self._read(SAMPLE, request.sample)
        running = asyncio.create_task(self.run(call, context, on_progress))
        running.add_done_callback(lambda _: steps.put_nowait(None))
        try:
            while (progress := await steps.get()) is not None:
                await send(progress)
            await running
        finally:
            running.cancel()

    async def Multiplex(self, requests: AsyncIterator[Any], context: Any, send: Send) -> None:
        stream = MultiplexStream(
            self.dispatcher, Outbox(self._limits.max_message_bytes, self.catalog.load)
        )
        if self.closing:
            stream.outbox.announce_closing()
        self.streams.add(stream)
        try:
            await stream.serve(requests, send)
        finally:
            self.streams.discard(stream)

    async def ListModels(self, request: models_pb2.ListModelsRequest, context: Any) -> Any:
        return descriptions.list_models(self.catalog)

    async def GetModel(self, request: models_pb2.GetModelRequest, context: Any) -> Any:
        return descriptions.get_model(self.catalog, request.model)

    async def GetStats(self, request: models_pb2.GetStatsRequest, context: Any) -> Any:
        return descriptions.get_stats(self._counter.counts())

    async def _answer(self, method: str, request: Any, context: Any, response: Any) -> Any:
        call, raw = self._read(method, request)
        codec.write_outputs(response, await self.run(call, context), raw)
        return response

    def _read(self, method: str, request: Any) -> tuple[Call, bool]:
        try:
            return codec.read_call(method, request)
        except Exception as error:
            raise self.dispatcher.refusal(request.model, method, error) from None

    async def run(
        self, call: Call, context: Any, on_progress: Callable[[Outputs], None] | None = None
    ) -> Outputs:
        """The results of a call that has an RPC to itself, whose deadline and end it shares."""
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

        load, unread = self.catalog.load, 0

        def deliver(outcome: Outcome, size: int) -> None:
            nonlocal unread
            if not future.done():
                # Until it is read, the answer takes memory, so it still counts.
                unread = size
                load.bytes += size
                future.set_result(outcome)

        def rpc_ended(_: object) -> None:
            future.cancel()
            load.bytes -= unread
            self.unfinished -= 1

        try:
            call.stream, call.trickles = on_progress is not None, True
            remaining = context.time_remaining()
            deadline = math.inf if remaining is None else monotonic() + remaining
            ticket = self.dispatcher.submit(call, deadline, deliver, on_progress)
        except Exception as error:
            raise self.dispatcher.refusal(call.model, call.method, error) from None
        self.unfinished += 1
        context.add_done_callback(rpc_ended)
        try:
            outcome = await future
        except asyncio.CancelledError:
            ticket.cancel()
            if deadline_passed(context):
                ticket.deadline = 0.0
            raise
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

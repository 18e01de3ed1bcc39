"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self, Unpack

import grpc

from probserve import _channel, _descriptions, _errors, _requests, _results
from probserve._async_streams import AsyncStreams
from probserve._base import BaseClient
from probserve._descriptions import ModelInfo, Stats
from probserve._errors import Error, TooLarge
from probserve._payloads import Rows
from probserve._requests import RPCS, Question, SampleOptions, ScoreOptions
from probserve._results import ResponsibilitiesResult, SampleResult, ScoreResult, Token
from probserve._retry import Attempts
from probserve.v1 import inference_pb2_grpc, models_pb2
from probserve.v1.inference_pb2 import StreamSampleRequest


class _Connection:
    def __init__(self, channel: Any, metadata: Any) -> None:
        self.channel = channel
        self.stub: Any = inference_pb2_grpc.InferenceServiceStub(channel)  # type: ignore[no-untyped-call]
        self.streams = AsyncStreams(lambda: self.stub.Multiplex(metadata=metadata))


class AsyncClient(BaseClient):
    """`Client` for asyncio. It belongs to the event loop that makes its first call.

    Cancelling a task cancels its call on the server.
    """

    _connection: _Connection | None = None

    async def score(
        self,
        model: str,
        values: Rows,
        given: Rows | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[ScoreOptions],
    ) -> ScoreResult:
        """log p(values | given). `given` has one row per value, or one row for all."""
        question = Question("score", model, values, given, options)
        return _results.build(ScoreResult, await self._answer(question, timeout))

    async def sample(
        self,
        model: str,
        given: Rows | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[SampleOptions],
    ) -> SampleResult:
        """Draws `n` values for each row of `given`."""
        question = Question("sample", model, None, given, options)
        found = await self._answer(question, timeout)
        found["seed"] = int(question.seed or 0)
        return _results.build(SampleResult, found)

    async def responsibilities(
        self, model: str, values: Rows, *, impute: bool = False, timeout: float | None = None
    ) -> ResponsibilitiesResult:
        """p(component | row) under a mixture. `impute` also fills each row's gaps."""
        question = Question("responsibilities", model, values, None, {"impute": impute})
        found = await self._answer(question, timeout)
        return _results.build(ResponsibilitiesResult, found)

    async def stream_sample(
        self,
        model: str,
        given: Rows | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[SampleOptions],
    ) -> AsyncGenerator[Token, None]:
        """Yields the tokens of `sample` as they are made. Closing the iterator cancels the call."""
        question = Question("sample", model, None, given, options)
        attempts = self._attempts(timeout)
        if (split := self._split_ahead(question)) is None:
            try:
                async with aclosing(self._stream(question, attempts)) as tokens:
                    async for token in tokens:
                        yield token
                return
            except TooLarge as refusal:
                split = self._split_after(question, refusal)
        while not split.done:
            with split.recovering():
                if split.needs_model:
                    split.plan(await self.model(split.model, timeout=attempts.remaining()))
                async with aclosing(self._stream(split.next_piece(), attempts.anew())) as tokens:
                    async for token in tokens:
                        yield split.place(token)
                split.accept({})

    async def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Every model, by name."""
        response = await self._ask(
            "ListModels", models_pb2.ListModelsRequest(), self._attempts(timeout)
        )
        return [_descriptions.read_model(model) for model in response.models]

    async def model(self, model: str, *, timeout: float | None = None) -> ModelInfo:
        """One model; `name:3` or `name:label` keeps that version alone."""
        response = await self._ask("GetModel", _requests.get_model(model), self._attempts(timeout))
        return _descriptions.read_model(response.model)

    async def stats(self, *, timeout: float | None = None) -> Stats:
        """The request counts of the replica that answers."""
        response = await self._ask(
            "GetStats", models_pb2.GetStatsRequest(), self._attempts(timeout)
        )
        return _descriptions.read_stats(response)

    async def close(self) -> None:
        """Disconnects. Unanswered calls are cancelled."""
        self._closed = True
        if self._connection is not None:
            await self._connection.streams.close()
            await self._connection.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _answer(self, question: Question, timeout: float | None) -> Any:
        """The call's results by name. It goes whole if it can, and otherwise piece by piece."""
        attempts, rpc = self._attempts(timeout), RPCS[question.method]
        if (split := self._split_ahead(question)) is None:
            try:
                return await self._ask(rpc, question, attempts)
            except TooLarge as refusal:
                split = self._split_after(question, refusal)
        while not split.done:
            with split.recovering():
                if split.needs_model:
                    split.plan(await self.model(split.model, timeout=attempts.remaining()))
                split.accept(await self._ask(rpc, split.next_piece(), attempts.anew()))
        return split.results

    async def _ask(self, rpc: str, request: Any, attempts: Attempts) -> Any:
        """A `Question`'s results by name, or a request's response. Retries UNAVAILABLE."""
        while True:
            connection = self._connect()
            try:
                if type(request) is not Question:
                    return await self._start(rpc, request, attempts)
                if self._shares_stream(request, attempts):
                    return await connection.streams.call(request, attempts.remaining())
                return _results.read_fields(
                    await self._start(rpc, self._sendable(request), attempts)
                )
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            except Error as error:
                await asyncio.sleep(attempts.pause_after(error))

    async def _stream(self, question: Question, attempts: Attempts) -> AsyncGenerator[Token, None]:
        request = StreamSampleRequest(sample=self._sendable(question))
        started = False
        while True:
            rpc = self._start("StreamSample", request, attempts)
            try:
                async for response in rpc:
                    started = True
                    for token in _results.read_tokens(response):
                        yield token
                return
            except grpc.RpcError as failure:
                if started:
                    raise _errors.after_first_token(failure) from None
                await asyncio.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            finally:
                rpc.cancel()

    def _start(self, rpc: str, request: Any, attempts: Attempts) -> Any:
        start = getattr(self._connect().stub, rpc)
        return start(request, timeout=attempts.remaining(), metadata=self._rpc_metadata())

    def _connect(self) -> _Connection:
        if self._closed:
            raise _errors.closed()
        if self._connection is None:
            limit = self._max_message_bytes
            channel = _channel.open_channel(grpc.aio, self._address, self._tls, limit)
            self._connection = _Connection(channel, self._metadata)
        return self._connection

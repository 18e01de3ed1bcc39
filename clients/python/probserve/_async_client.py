"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, Self, Unpack

import grpc

from probserve import _channel, _descriptions, _errors, _requests, _results
from probserve._async_streams import AsyncStreams
from probserve._base import BaseClient
from probserve._descriptions import ModelInfo, Stats
from probserve._errors import Error
from probserve._multiplex import can_share
from probserve._payloads import Rows
from probserve._requests import Question, SampleOptions, ScoreOptions
from probserve._results import ResponsibilitiesResult, SampleResult, ScoreResult, Token
from probserve.v1 import inference_pb2_grpc, models_pb2
from probserve.v1.inference_pb2 import StreamSampleRequest


class _Connection:
    def __init__(self, channel: Any, metadata: Any) -> None:
        self.channel = channel
        self._metadata = metadata
        self.stub: Any = inference_pb2_grpc.InferenceServiceStub(channel)  # type: ignore[no-untyped-call]
        self.streams = AsyncStreams(lambda: self.stub.Multiplex(metadata=metadata))

    def unary(self, rpc: str, request: Any, timeout: float | None) -> Any:
        return getattr(self.stub, rpc)(request, timeout=timeout, metadata=self._metadata)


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
        return _results.build(ScoreResult, await self._ask("Score", question, timeout))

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
        found = await self._ask("Sample", question, timeout)
        found["seed"] = int(question.seed or 0)
        return _results.build(SampleResult, found)

    async def responsibilities(
        self, model: str, values: Rows, *, impute: bool = False, timeout: float | None = None
    ) -> ResponsibilitiesResult:
        """p(component | row) under a mixture. `impute` also fills each row's gaps."""
        question = Question("responsibilities", model, values, None, {"impute": impute})
        found = await self._ask("Responsibilities", question, timeout)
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
        request = StreamSampleRequest(
            sample=Question("sample", model, None, given, options).request
        )
        attempts = self._attempts(timeout)
        started = False
        while True:
            stub = self._connect().stub
            rpc = stub.StreamSample(request, timeout=attempts.remaining(), metadata=self._metadata)
            try:
                async for response in rpc:
                    started = True
                    for token in _results.read_tokens(response):
                        yield token
                return
            except grpc.RpcError as failure:
                if started:
                    raise _errors.from_rpc(failure) from None
                await asyncio.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            finally:
                rpc.cancel()

    async def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Every model, by name."""
        response = await self._ask("ListModels", models_pb2.ListModelsRequest(), timeout)
        return [_descriptions.read_model(model) for model in response.models]

    async def model(self, model: str, *, timeout: float | None = None) -> ModelInfo:
        """One model; `name:3` or `name:label` keeps that version alone."""
        response = await self._ask("GetModel", _requests.get_model(model), timeout)
        return _descriptions.read_model(response.model)

    async def stats(self, *, timeout: float | None = None) -> Stats:
        """The request counts of the replica that answers."""
        response = await self._ask("GetStats", models_pb2.GetStatsRequest(), timeout)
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

    async def _ask(self, rpc: str, request: Any, timeout: float | None) -> Any:
        """A `Question`'s results by name, or a request's response. Retries UNAVAILABLE."""
        attempts = self._attempts(timeout)
        while True:
            connection = self._connect()
            try:
                if type(request) is not Question:
                    return await connection.unary(rpc, request, attempts.remaining())
                if self._multiplex and can_share(request):
                    return await connection.streams.call(request, attempts.remaining())
                response = await connection.unary(rpc, request.request, attempts.remaining())
                return _results.read_fields(response)
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            except Error as error:
                await asyncio.sleep(attempts.pause_after(error))

    def _connect(self) -> _Connection:
        if self._closed:
            raise _errors.closed()
        if self._connection is None:
            limit = self._max_message_bytes
            channel = _channel.open_channel(grpc.aio, self._address, self._tls, limit)
            self._connection = _Connection(channel, self._metadata)
        return self._connection

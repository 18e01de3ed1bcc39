"""The blocking client."""

import threading
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any, Self, Unpack

import grpc

from probserve import _channel, _descriptions, _errors, _requests, _results
from probserve._base import BaseClient
from probserve._descriptions import ModelInfo, Stats
from probserve._errors import Error, TooLarge
from probserve._payloads import Rows
from probserve._requests import RPCS, Question, SampleOptions, ScoreOptions
from probserve._results import ResponsibilitiesResult, SampleResult, ScoreResult, Token
from probserve._retry import Attempts
from probserve._streams import Streams
from probserve.v1 import inference_pb2_grpc, models_pb2
from probserve.v1.inference_pb2 import StreamSampleRequest


class _Connection:
    def __init__(self, channel: Any, metadata: Any) -> None:
        self.channel = channel
        self.stub: Any = inference_pb2_grpc.InferenceServiceStub(channel)  # type: ignore[no-untyped-call]
        self.streams = Streams(lambda messages: self.stub.Multiplex(messages, metadata=metadata))


class Client(BaseClient):
    """Calls a probserve server. One client may be shared by any number of threads.

    A model is named as `name`, `name:3` or `name:label`. A failed call raises `Error`.
    """

    _connection: _Connection | None = None
    _connecting = threading.Lock()

    def score(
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
        return _results.build(ScoreResult, self._answer(question, timeout))

    def sample(
        self,
        model: str,
        given: Rows | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[SampleOptions],
    ) -> SampleResult:
        """Draws `n` values for each row of `given`."""
        question = Question("sample", model, None, given, options)
        found = self._answer(question, timeout)
        found["seed"] = int(question.seed or 0)
        return _results.build(SampleResult, found)

    def responsibilities(
        self, model: str, values: Rows, *, impute: bool = False, timeout: float | None = None
    ) -> ResponsibilitiesResult:
        """p(component | row) under a mixture. `impute` also fills each row's gaps."""
        question = Question("responsibilities", model, values, None, {"impute": impute})
        found = self._answer(question, timeout)
        return _results.build(ResponsibilitiesResult, found)

    def stream_sample(
        self,
        model: str,
        given: Rows | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[SampleOptions],
    ) -> Generator[Token, None, None]:
        """Yields the tokens of `sample` as they are made. Closing the iterator cancels the call."""
        question = Question("sample", model, None, given, options)
        attempts = self._attempts(timeout)
        if (split := self._split_ahead(question)) is None:
            try:
                with closing(self._stream(question, attempts)) as tokens:
                    yield from tokens
                return
            except TooLarge as refusal:
                split = self._split_after(question, refusal)
        while not split.done:
            with split.recovering():
                if split.needs_model:
                    split.plan(self.model(split.model, timeout=attempts.remaining()))
                with closing(self._stream(split.next_piece(), attempts.anew())) as tokens:
                    for token in tokens:
                        yield split.place(token)
                split.accept({})

    def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Every model, by name."""
        response = self._ask("ListModels", models_pb2.ListModelsRequest(), self._attempts(timeout))
        return [_descriptions.read_model(model) for model in response.models]

    def model(self, model: str, *, timeout: float | None = None) -> ModelInfo:
        """One model; `name:3` or `name:label` keeps that version alone."""
        response = self._ask("GetModel", _requests.get_model(model), self._attempts(timeout))
        return _descriptions.read_model(response.model)

    def stats(self, *, timeout: float | None = None) -> Stats:
        """The request counts of the replica that answers."""
        response = self._ask("GetStats", models_pb2.GetStatsRequest(), self._attempts(timeout))
        return _descriptions.read_stats(response)

    def close(self) -> None:
        """Disconnects. Unanswered calls fail with CANCELLED."""
        with self._connecting:
            self._closed = True
        if self._connection is not None:
            self._connection.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _answer(self, question: Question, timeout: float | None) -> Any:
        """The call's results by name. It goes whole if it can, and otherwise piece by piece."""
        attempts, rpc = self._attempts(timeout), RPCS[question.method]
        if (split := self._split_ahead(question)) is None:
            try:
                return self._ask(rpc, question, attempts)
            except TooLarge as refusal:
                split = self._split_after(question, refusal)
        while not split.done:
            with split.recovering():
                if split.needs_model:
                    split.plan(self.model(split.model, timeout=attempts.remaining()))
                split.accept(self._ask(rpc, split.next_piece(), attempts.anew()))
        return split.results

    def _ask(self, rpc: str, request: Any, attempts: Attempts) -> Any:
        """A `Question`'s results by name, or a request's response. Retries UNAVAILABLE."""
        while True:
            connection = self._connect()
            try:
                if type(request) is not Question:
                    return self._start(rpc, request, attempts)
                if self._shares_stream(request, attempts):
                    return connection.streams.call(request, attempts.remaining())
                return _results.read_fields(self._start(rpc, self._sendable(request), attempts))
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            except Error as error:
                time.sleep(attempts.pause_after(error))
            except ValueError:  # What gRPC raises when another thread has just closed the channel.
                self._connect()
                raise

    def _stream(self, question: Question, attempts: Attempts) -> Generator[Token, None, None]:
        request = StreamSampleRequest(sample=self._sendable(question))
        started = False
        while True:
            rpc = self._start("StreamSample", request, attempts)
            try:
                for response in rpc:
                    started = True
                    yield from _results.read_tokens(response)
                return
            except grpc.RpcError as failure:
                if started:
                    raise _errors.after_first_token(failure) from None
                time.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            finally:
                rpc.cancel()

    def _start(self, rpc: str, request: Any, attempts: Attempts) -> Any:
        start = getattr(self._connect().stub, rpc)
        return start(request, timeout=attempts.remaining(), metadata=self._rpc_metadata())

    def _connect(self) -> _Connection:
        if self._connection is None:
            with self._connecting:
                if self._connection is None and not self._closed:
                    limit = self._max_message_bytes
                    channel = _channel.open_channel(grpc, self._address, self._tls, limit)
                    self._connection = _Connection(channel, self._metadata)
        if self._closed or self._connection is None:
            raise _errors.closed()
        return self._connection

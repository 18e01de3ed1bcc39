"""The blocking client."""

import threading
import time
from collections.abc import Generator
from typing import Any, Self, Unpack

import grpc

from probserve import _channel, _descriptions, _errors, _requests, _results
from probserve._base import BaseClient
from probserve._descriptions import ModelInfo, Stats
from probserve._errors import Error
from probserve._multiplex import can_share
from probserve._payloads import Rows
from probserve._requests import Question, SampleOptions, ScoreOptions
from probserve._results import ResponsibilitiesResult, SampleResult, ScoreResult, Token
from probserve._streams import Streams
from probserve.v1 import inference_pb2_grpc, models_pb2
from probserve.v1.inference_pb2 import StreamSampleRequest


class _Connection:
    def __init__(self, channel: Any, metadata: Any) -> None:
        self.channel = channel
        self._metadata = metadata
        self.stub: Any = inference_pb2_grpc.InferenceServiceStub(channel)  # type: ignore[no-untyped-call]
        self.streams = Streams(lambda messages: self.stub.Multiplex(messages, metadata=metadata))

    def unary(self, rpc: str, request: Any, timeout: float | None) -> Any:
        return getattr(self.stub, rpc)(request, timeout=timeout, metadata=self._metadata)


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
        return _results.build(ScoreResult, self._ask("Score", question, timeout))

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
        found = self._ask("Sample", question, timeout)
        found["seed"] = int(question.seed or 0)
        return _results.build(SampleResult, found)

    def responsibilities(
        self, model: str, values: Rows, *, impute: bool = False, timeout: float | None = None
    ) -> ResponsibilitiesResult:
        """p(component | row) under a mixture. `impute` also fills each row's gaps."""
        question = Question("responsibilities", model, values, None, {"impute": impute})
        found = self._ask("Responsibilities", question, timeout)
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
        request = StreamSampleRequest(
            sample=Question("sample", model, None, given, options).request
        )
        attempts = self._attempts(timeout)
        started = False
        while True:
            stub = self._connect().stub
            rpc = stub.StreamSample(request, timeout=attempts.remaining(), metadata=self._metadata)
            try:
                for response in rpc:
                    started = True
                    yield from _results.read_tokens(response)
                return
            except grpc.RpcError as failure:
                if started:
                    raise _errors.from_rpc(failure) from None
                time.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            finally:
                rpc.cancel()

    def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Every model, by name."""
        response = self._ask("ListModels", models_pb2.ListModelsRequest(), timeout)
        return [_descriptions.read_model(model) for model in response.models]

    def model(self, model: str, *, timeout: float | None = None) -> ModelInfo:
        """One model; `name:3` or `name:label` keeps that version alone."""
        response = self._ask("GetModel", _requests.get_model(model), timeout)
        return _descriptions.read_model(response.model)

    def stats(self, *, timeout: float | None = None) -> Stats:
        """The request counts of the replica that answers."""
        response = self._ask("GetStats", models_pb2.GetStatsRequest(), timeout)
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

    def _ask(self, rpc: str, request: Any, timeout: float | None) -> Any:
        """A `Question`'s results by name, or a request's response. Retries UNAVAILABLE."""
        attempts = self._attempts(timeout)
        while True:
            connection = self._connect()
            try:
                if type(request) is not Question:
                    return connection.unary(rpc, request, attempts.remaining())
                if self._multiplex and can_share(request):
                    return connection.streams.call(request, attempts.remaining())
                response = connection.unary(rpc, request.request, attempts.remaining())
                return _results.read_fields(response)
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(_errors.from_rpc(failure)))
            except Error as error:
                time.sleep(attempts.pause_after(error))
            except ValueError:  # What gRPC raises when another thread has just closed the channel.
                self._connect()
                raise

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

"""The RPCs that carry one call: Score, Sample, Responsibilities, StreamSample and ModelInfer."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from probserve.v1 import inference_pb2 as pb
from probserve_server.engine.grouping import results_of
from probserve_server.engine.request import Request
from probserve_server.errors import Failure
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Call, Outputs
from probserve_server.transport.codecs import native, wire
from probserve_server.transport.codecs.open_inference import messages as open_inference
from probserve_server.transport.codecs.open_inference.open_inference_pb2 import ModelInferRequest
from probserve_server.transport.grpc.rpc import Message, Rpc


class CallHandler(Request):
    """A call that has an RPC to itself, and shares its deadline and its end."""

    request_type: Any
    method: str
    _submitted = False

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._engine = rpc.connection.server.engine

    @abstractmethod
    def decode(self, request: Any) -> Call: ...

    @abstractmethod
    def encode(self, outputs: Outputs) -> bytes | None: ...

    def model_of(self, request: Any) -> str:
        return str(request.model)

    def on_message(self, message: Message) -> Iterator[None] | None:
        if len(message) > wire.SMALL_BYTES:
            return self._measure_and_submit(message)
        self._submit(message)
        return None

    def on_last_message(self) -> None:
        """Its requests are no stream."""

    def on_abort(self, reason: Failure) -> None:
        if self._submitted:
            self._engine.cancel(self, reason)

    def resolve(self, outputs: Outputs, row: int | None) -> None:
        try:
            response = self.encode(outputs if row is None else results_of(outputs, row))
        except Exception as error:
            self._rpc.fail(self._engine.refusal(self.call.model, self.method, error))
            return
        if response is not None:
            self._rpc.send(response, admitted=True)
        self._rpc.finish()

    def reject(self, failure: Failure) -> None:
        self._rpc.fail(failure)

    def _measure_and_submit(self, message: Message) -> Iterator[None]:
        try:
            yield from wire.measure(self.request_type, message, self._engine.limits)
        except Exception as error:
            raise self._refusal(wire.outline(self.request_type, message), error) from None
        self._submit(message)

    def _submit(self, message: Message) -> None:
        rpc, request = self._rpc, None
        rpc.stop_reading()  # The engine takes over the charge for what the message holds.
        try:
            request = wire.parse(self.request_type, message)
            self.call = self.decode(request)
        except Exception as error:
            raise self._refusal(
                request or wire.outline(self.request_type, message), error
            ) from None
        del request  # Validation needs the room that the parsed message takes.
        self.account, self.origin, self.deadline = rpc.connection.account, rpc.origin, rpc.deadline
        self._submitted = True
        self._engine.submit((self,))

    def _refusal(self, request: Any, error: Exception) -> Failure:
        return self._engine.refusal(self.model_of(request), self.method, error)


class NativeHandler(CallHandler):
    response_type: Any

    def decode(self, request: Any) -> Call:
        call, self._raw = native.read_call(self.method, request, self._engine.limits)
        return call

    def encode(self, outputs: Outputs) -> bytes:
        response = self.response_type()
        native.write_outputs(response, outputs, self._raw)
        return response.SerializeToString()  # type: ignore[no-any-return]


class ScoreHandler(NativeHandler):
    method, request_type, response_type = SCORE, pb.ScoreRequest, pb.ScoreResponse


class SampleHandler(NativeHandler):
    method, request_type, response_type = SAMPLE, pb.SampleRequest, pb.SampleResponse


class ResponsibilitiesHandler(NativeHandler):
    method = RESPONSIBILITIES
    request_type, response_type = pb.ResponsibilitiesRequest, pb.ResponsibilitiesResponse


class StreamSampleHandler(CallHandler):
    method, request_type = SAMPLE, pb.StreamSampleRequest

    def decode(self, request: pb.StreamSampleRequest) -> Call:
        call, _ = native.read_call(SAMPLE, request.sample, self._engine.limits)
        call.stream = True
        return call

    def model_of(self, request: pb.StreamSampleRequest) -> str:
        return request.sample.model

    def report(self, progress: Outputs) -> None:
        self._rpc.send(pb.StreamSampleResponse(**progress).SerializeToString(), admitted=True)

    def encode(self, outputs: Outputs) -> None:
        """Every token has already been reported."""


class ModelInferHandler(CallHandler):
    request_type = ModelInferRequest
    method = SCORE  # Where the refusal of an unknown method is counted.

    def decode(self, request: ModelInferRequest) -> Call:
        sent, rpc = open_inference.InferRequest(request), self._rpc
        self.method = sent.method
        self._wanted = sent.read_wanted(self._engine.catalog)
        rpc.deadline = min(rpc.deadline, rpc.started + self._wanted.timeout)
        call = sent.read_call(self._engine.limits)
        call.size += self._wanted.size
        return call

    def model_of(self, request: ModelInferRequest) -> str:
        return request.model_name

    def encode(self, outputs: Outputs) -> bytes:
        return open_inference.write_response(self._wanted, outputs).SerializeToString()

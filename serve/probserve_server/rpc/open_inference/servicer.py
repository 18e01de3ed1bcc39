"""The servicer of `inference.GRPCInferenceService`."""

from importlib.metadata import version
from typing import Any

from probserve_server.errors import Failure
from probserve_server.models.calls import SCORE
from probserve_server.rpc.inference import InferenceServicer
from probserve_server.rpc.open_inference import codec, metadata
from probserve_server.rpc.open_inference import open_inference_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]
PROBES = frozenset({"ServerLive", "ServerReady"})
"""They tell no more than gRPC's health service does, so they too need no token."""


class OpenInferenceServicer:
    def __init__(self, native: InferenceServicer) -> None:
        self.ready = False
        self._native = native

    async def ServerLive(self, request: pb.ServerLiveRequest, context: Any) -> Any:
        return pb.ServerLiveResponse(live=True)

    async def ServerReady(self, request: pb.ServerReadyRequest, context: Any) -> Any:
        return pb.ServerReadyResponse(ready=self.ready)

    async def ModelReady(self, request: pb.ModelReadyRequest, context: Any) -> Any:
        try:
            self._native.catalog.lane(codec.reference(request.name, request.version))
        except Failure:
            return pb.ModelReadyResponse(ready=False)
        return pb.ModelReadyResponse(ready=self._native.dispatcher.accepting)

    async def ServerMetadata(self, request: pb.ServerMetadataRequest, context: Any) -> Any:
        return pb.ServerMetadataResponse(name="probserve", version=version("probserve"))

    async def ModelMetadata(self, request: pb.ModelMetadataRequest, context: Any) -> Any:
        reference = codec.reference(request.name, request.version)
        return metadata.describe(self._native.catalog, reference)

    async def ModelInfer(self, request: pb.ModelInferRequest, context: Any) -> Any:
        method = SCORE  # Where the refusal of an unknown method is counted.
        try:
            method = codec.read_method(request)
            call = codec.read_call(method, request)
        except Exception as error:
            raise self._native.dispatcher.refusal(request.model_name, method, error) from None
        outputs = await self._native.run(call, context)
        try:
            return codec.write_response(request, outputs)
        except Failure as error:  # Only its results tell which outputs a call has.
            raise self._native.dispatcher.refusal(request.model_name, method, error) from None

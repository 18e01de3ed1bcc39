"""The RPCs that are answered at once, without the engine: descriptions, probes and reflection."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from probserve.v1 import models_pb2
from probserve_server.errors import Failure, InvalidField
from probserve_server.transport.codecs import descriptions, wire
from probserve_server.transport.codecs.open_inference import metadata
from probserve_server.transport.codecs.open_inference import open_inference_pb2 as pb
from probserve_server.transport.codecs.open_inference.codec import reference
from probserve_server.transport.grpc.rpc import Message, Rpc

if TYPE_CHECKING:
    from probserve_server.transport.grpc.server import GrpcServer


class QueryHandler:
    """Answers each request with `answer(request)`."""

    def __init__(self, request_type: Any, answer: Callable[[Any], Any], rpc: Rpc) -> None:
        self._request_type = request_type
        self._answer = answer
        self._rpc = rpc

    def on_message(self, message: Message) -> None:
        rpc = self._rpc
        request = wire.parse(self._request_type, message)
        rpc.send(self._answer(request).SerializeToString())
        if not rpc.method.streams_requests:
            rpc.finish()

    def on_last_message(self) -> None:
        self._rpc.finish()

    def on_abort(self, reason: Failure) -> None:
        """It has nothing under way."""


class Queries:
    """Each method has the name of its RPC."""

    def __init__(self, server: "GrpcServer") -> None:
        self._health = server.health
        self._engine = server.engine

    def ListModels(self, request: models_pb2.ListModelsRequest) -> Any:
        return descriptions.list_models(self._engine.catalog, self._engine.limits)

    def GetModel(self, request: models_pb2.GetModelRequest) -> Any:
        return descriptions.get_model(self._engine.catalog, self._engine.limits, request.model)

    def GetStats(self, request: models_pb2.GetStatsRequest) -> Any:
        return descriptions.get_stats(self._engine.instruments.counter.counts())

    def ServerLive(self, request: pb.ServerLiveRequest) -> Any:
        return pb.ServerLiveResponse(live=True)

    def ServerReady(self, request: pb.ServerReadyRequest) -> Any:
        return pb.ServerReadyResponse(ready=self._health.is_serving(""))

    def ModelReady(self, request: pb.ModelReadyRequest) -> Any:
        try:
            self._engine.catalog.find(reference(request.name, request.version))
        except Failure:
            return pb.ModelReadyResponse(ready=False)
        return pb.ModelReadyResponse(ready=self._engine.accepting)

    def ServerMetadata(self, request: pb.ServerMetadataRequest) -> Any:
        return metadata.describe_server()

    def ModelMetadata(self, request: pb.ModelMetadataRequest) -> Any:
        return metadata.describe(self._engine.catalog, reference(request.name, request.version))

    def ModelConfig(self, request: pb.ModelConfigRequest) -> Any:
        config = metadata.configure(self._engine.catalog, reference(request.name, request.version))
        return pb.ModelConfigResponse(config=config)

    def RepositoryIndex(self, request: pb.RepositoryIndexRequest) -> Any:
        if request.repository_name:
            raise InvalidField("repository_name", "expected none, since all models are listed")
        return metadata.index(self._engine.catalog, request.ready)

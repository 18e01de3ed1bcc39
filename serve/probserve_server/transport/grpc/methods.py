"""The table of RPCs: for each path, its handler, its series, and who may send it how much."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2
from prometheus_client import CollectorRegistry

from probserve.v1 import inference_pb2
from probserve_server.telemetry.grpc_metrics import GrpcMetrics, RpcSeries
from probserve_server.transport.codecs import wire
from probserve_server.transport.codecs.open_inference import open_inference_pb2
from probserve_server.transport.grpc import inference
from probserve_server.transport.grpc.health import WatchHandler
from probserve_server.transport.grpc.multiplex import MultiplexHandler
from probserve_server.transport.grpc.queries import Queries, QueryHandler
from probserve_server.transport.grpc.rpc import Handler, Method, Rpc

if TYPE_CHECKING:
    from probserve_server.transport.grpc.server import GrpcServer

_NATIVE = inference_pb2.DESCRIPTOR.services_by_name["InferenceService"]
_OPEN_INFERENCE = open_inference_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]
_SERVICES = (_NATIVE, _OPEN_INFERENCE, _HEALTH, _REFLECTION)

INFERENCE_SERVICES = (_NATIVE.full_name, _OPEN_INFERENCE.full_name)

_HANDLERS: dict[str, Callable[[Rpc], Handler]] = {
    "Score": inference.ScoreHandler,
    "Sample": inference.SampleHandler,
    "Responsibilities": inference.ResponsibilitiesHandler,
    "StreamSample": inference.StreamSampleHandler,
    "ModelInfer": inference.ModelInferHandler,
    "Multiplex": MultiplexHandler,
    "Watch": WatchHandler,
}
# These tell only whether the server is up, so they need no token.
_PUBLIC = frozenset({"Check", "Watch", "ServerLive", "ServerReady"})
_PUBLIC_BYTES = 512


def all_methods(server: "GrpcServer") -> dict[str, Method]:
    answers = _answers(server)
    exported, hidden = server.engine.instruments.metrics.grpc, GrpcMetrics(CollectorRegistry())
    methods = {}
    for service in _SERVICES:
        metrics = hidden if service is _HEALTH else exported
        for method in service.methods:
            if (handler := _handler(method, answers)) is not None:
                methods[f"/{service.full_name}/{method.name}"] = Method(
                    handler,
                    RpcSeries(metrics, _grpc_type(method), service.full_name, method.name),
                    max_bytes=_max_bytes(method.name, server.ingress.max_request_bytes),
                    streams_requests=method.client_streaming,
                    is_public=method.name in _PUBLIC,
                )
    return methods


def _answers(server: "GrpcServer") -> dict[str, Callable[[Any], Any]]:
    queries = Queries(server)
    reflector = reflection.ReflectionServicer([service.full_name for service in _SERVICES])
    return {name: getattr(queries, name) for name in vars(Queries) if name[0].isupper()} | {
        "Check": server.health.check,
        "ServerReflectionInfo": lambda ask: next(reflector.ServerReflectionInfo([ask], None)),
    }


def _handler(
    method: MethodDescriptor, answers: dict[str, Callable[[Any], Any]]
) -> Callable[[Rpc], Handler] | None:
    if method.name in answers:
        return partial(QueryHandler, GetMessageClass(method.input_type), answers[method.name])
    return _HANDLERS.get(method.name)


def _max_bytes(name: str, max_call_bytes: int) -> int:
    if name in _PUBLIC:
        return _PUBLIC_BYTES
    if name not in _HANDLERS:  # A query holds a name at most, and is parsed without being measured.
        return wire.SMALL_BYTES
    return max_call_bytes


def _grpc_type(method: MethodDescriptor) -> str:
    if method.client_streaming:
        return "bidi_stream"
    return "server_stream" if method.server_streaming else "unary"

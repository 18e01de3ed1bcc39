"""The routes that are answered at once, without the engine: descriptions and probes."""

from datetime import datetime
from typing import Any

from aiohttp import web

from probserve.v1 import models_pb2
from probserve_server.errors import Failure, Unavailable
from probserve_server.transport.codecs import descriptions
from probserve_server.transport.codecs.json import parsing
from probserve_server.transport.codecs.json.messages import as_document
from probserve_server.transport.codecs.open_inference import metadata
from probserve_server.transport.codecs.open_inference.codec import reference
from probserve_server.transport.http import errors
from probserve_server.transport.http.body import read_body
from probserve_server.transport.http.exchange import Exchange


async def list_models(exchange: Exchange) -> web.StreamResponse:
    engine = exchange.server.engine
    models = descriptions.list_models(engine.catalog, engine.limits).models
    openai = {"object": "list", "data": [_as_openai(model) for model in models]}
    return await exchange.send({"models": list(map(as_document, models)), **openai})


async def get_model(exchange: Exchange, model: str) -> web.StreamResponse:
    engine = exchange.server.engine
    found = descriptions.get_model(engine.catalog, engine.limits, model).model
    return await exchange.send(as_document(found) | _as_openai(found))


async def get_stats(exchange: Exchange) -> web.StreamResponse:
    counts = exchange.server.engine.instruments.counter.counts()
    return exchange.respond(as_document(descriptions.get_stats(counts)))


async def get_openapi(exchange: Exchange) -> web.StreamResponse:
    return exchange.respond_with(exchange.server.openapi)


async def server_live(exchange: Exchange) -> web.StreamResponse:
    return exchange.respond({"live": True})


async def server_ready(exchange: Exchange) -> web.StreamResponse:
    ready = exchange.server.is_ready
    return exchange.respond({"ready": ready}, 200 if ready else 503)


async def server_metadata(exchange: Exchange) -> web.StreamResponse:
    return exchange.respond(as_document(metadata.describe_server()))


async def model_ready(exchange: Exchange, model: str, version: str = "") -> web.StreamResponse:
    engine = exchange.server.engine
    try:
        engine.catalog.find(reference(model, version))
        if not engine.accepting:
            raise Unavailable("the server is shutting down", reason="SHUTTING_DOWN")
    except Failure as failure:
        document = {"name": model, "ready": False} | errors.document(failure, flat=True)
        return exchange.respond(document, errors.status(failure))
    return exchange.respond({"name": model, "ready": True})


async def model_metadata(exchange: Exchange, model: str, version: str = "") -> web.StreamResponse:
    described = metadata.describe(exchange.server.engine.catalog, reference(model, version))
    return exchange.respond(as_document(described))


async def model_config(exchange: Exchange, model: str, version: str = "") -> web.StreamResponse:
    config = metadata.configure(exchange.server.engine.catalog, reference(model, version))
    return exchange.respond(as_document(config))


async def repository_index(exchange: Exchange) -> web.StreamResponse:
    body = parsing.parse_object(await read_body(exchange, parsing.SMALL_BYTES))
    ready = parsing.member(body, "ready", bool, False)
    index = metadata.index(exchange.server.engine.catalog, ready)
    return exchange.respond(as_document(index)["models"])


def _as_openai(model: models_pb2.Model) -> dict[str, Any]:
    times = (v.provenance.created for v in model.versions if v.provenance.created)
    created = max((int(datetime.fromisoformat(time).timestamp()) for time in times), default=0)
    return {"id": model.name, "object": "model", "created": created, "owned_by": "probserve"}

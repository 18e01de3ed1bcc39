"""The OpenAPI document: each route, with the schemas of what it takes and gives."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from probserve_server.transport.http.exchange import EVENTS, JSON, TIMEOUT
from probserve_server.transport.http.routes import Route
from probserve_server.transport.http.schemas import Schema, all_schemas, ref

_SUMMARIES = {
    "Score": "How likely are these values?",
    "Sample": "Draws values. With `stream`, each step's tokens are a server-sent event.",
    "Responsibilities": "Which of a mixture's components produced each row?",
    "Completion": "OpenAI's completions, for any language model.",
    "ListModels": "Describes every model. `data` is the list as OpenAI's clients read it.",
    "GetModel": "Describes one model.",
    "GetStats": "Counts the calls so far.",
    "GetOpenApi": "This document.",
    "ServerMetadata": "Open Inference: the server's name, release and extensions.",
    "ServerLive": "Open Inference: whether the server is up.",
    "ServerReady": "Open Inference: whether the server is ready. The status is 503 if not.",
    "RepositoryIndex": "Open Inference: every version of every model, and its state.",
    "ModelMetadata": "Open Inference: a model's inputs and outputs.",
    "ModelReady": "Open Inference: whether a model answers calls. The status is 200 only if so.",
    "ModelConfig": "Open Inference: a model's configuration, as Triton's clients read it.",
    "ModelInfer": "Open Inference: one call, with tensors as JSON or in Triton's binary form.",
}
_PATH_PARAMETERS = {
    "model": "`name`, `name:3` or `name:label`.",
    "version": "A number or a label.",
}
_EVENTS = {"Sample": "SampleEvent", "Completion": "CompletionResponse"}
_BINARY = "application/octet-stream"


def document(routes: Iterable[Route], secured: bool) -> dict[str, Any]:
    schemas = all_schemas()
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "probserve",
            "version": version("probserve"),
            "description": "Every model is a distribution p(values | given). "
            "All logarithms are natural.",
        },
        "paths": {
            route.path: {route.method.lower(): _operation(route, schemas, secured)}
            for route in routes
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: dict[str, Schema], secured: bool) -> dict[str, Any]:
    name = route.operation
    request, response = ({JSON: {"schema": ref(name + side)}} for side in ("Request", "Response"))
    if name in _EVENTS:
        response[EVENTS] = {"schema": {"type": "string", "contentSchema": ref(_EVENTS[name])}}
    elif name == "ModelInfer":
        request[_BINARY] = response[_BINARY] = {}
    own_error = "CompletionError" if name == "Completion" else "Error"
    error = ref("OpenInferenceError" if route.path.startswith("/v2") else own_error)
    operation = {
        "operationId": name + "OfVersion" * ("{version}" in route.path),
        "summary": _SUMMARIES[name],
        "parameters": _parameters(route),
        "security": [{"token": []}] if secured and not route.is_public else [],
        "responses": {
            "200": {"description": "The answer.", "content": response},
            "default": {"description": "A refusal.", "content": {JSON: {"schema": error}}},
        },
    }
    if f"{name}Request" in schemas:
        operation["requestBody"] = {"content": request}
    return operation


def _parameters(route: Route) -> list[dict[str, Any]]:
    found = [
        {"name": name, "in": "path", "required": True, "description": _PATH_PARAMETERS[name]}
        | {"schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    if route.method == "POST":
        seconds = {"type": "number", "exclusiveMinimum": 0}
        found.append(
            {"name": TIMEOUT, "in": "header", "description": "Seconds.", "schema": seconds}
        )
    return found

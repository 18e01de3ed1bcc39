"""JSON Schemas of the bodies. Options, results and descriptions are read off the protos."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from probserve.v1 import inference_pb2, models_pb2
from probserve_server.transport.codecs import options
from probserve_server.transport.codecs.completions.request import NEUTRAL
from probserve_server.transport.codecs.open_inference import open_inference_pb2, tensors

Schema = dict[str, Any]

_STRING, _INTEGER, _BOOLEAN, _OBJECT, _NULL = (
    {"type": t} for t in ("string", "integer", "boolean", "object", "null")
)
_SCALARS = {
    FieldDescriptor.TYPE_STRING: _STRING,
    FieldDescriptor.TYPE_BOOL: _BOOLEAN,
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
}
_CELL = {"type": ["number", "boolean", "string", "null"]}
_FLAG: Schema = {"enum": [True, False, 0, 1]}
_SEED = {
    "type": ["integer", "string"],
    "minimum": 0,
    "pattern": "^[0-9]+$",
    "description": "Below 2^64. Sent as a string, it comes back as one.",
}
_NOT_IN_JSON = ("model", "raw_results")


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def all_schemas() -> dict[str, Schema]:
    """Those of a route are named for its operation: `ScoreRequest` and `ScoreResponse`."""
    schemas = _rows() | _descriptions() | _open_inference() | _completions() | _errors()
    messages = inference_pb2.DESCRIPTOR.message_types_by_name
    for method in options.PAYLOADS:
        request, response = f"{method.title()}Request", f"{method.title()}Response"
        schemas[request], schemas[response] = (
            _request(messages[request]),
            _results(messages[response]),
        )
    schemas["SampleRequest"]["properties"]["stream"] = _BOOLEAN
    schemas["SampleEvent"] = _message(messages["StreamSampleResponse"])
    return schemas


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _any(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _object(properties: dict[str, Schema], *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _rows() -> dict[str, Schema]:
    number = {"type": ["number", "boolean", "null"]}
    record = _OBJECT | {"additionalProperties": _any(_CELL, ref("Numbers"))}
    columns = _OBJECT | {"additionalProperties": _any(_CELL, _list(_CELL), ref("Numbers"))}
    rows = (ref("Numbers"), _list(_STRING), _list(record), columns)
    table = {"table": _STRING, "array": _STRING, "indices": _list(_INTEGER)}
    return {
        "Rows": _any(*rows, _STRING, number)
        | {"description": "Lists, strings, or objects by column or key. null is a missing cell."},
        "Numbers": _any(_list(number), _list(ref("Numbers")))
        | {"description": "An array of any shape, as lists within lists."},
        "TableRows": _object(table | {"keys": _list(_any(_STRING, _INTEGER))}, "table")
        | {"description": "Rows of a feature table, in place of `values` or `given`."},
        "Real": _any({"type": ["number", "null"]}, {"enum": ["Infinity", "-Infinity"]})
        | {"description": "null is NaN."},
        "Result": _list(_any(ref("Real"), _BOOLEAN, _STRING, _list(_any(ref("Real"), _BOOLEAN))))
        | {"description": "One entry for each row."},
    }


def _request(message: Any) -> Schema:
    properties = {}
    for field in message.fields:
        if field.name in ("values", "given"):
            properties[field.name] = ref("Rows")
            properties[f"{field.name}_table"] = ref("TableRows")
        elif axes := options.tensor_axes(field.name):
            cell = _FLAG if options.is_flags(field.name) else {"type": "number"}
            forms = (cell, _list(cell), _list(_list(cell)))
            properties[field.name] = _any(*forms[axes - 1 : axes + 1])
        elif options.is_texts(field.name):
            properties[field.name] = _any(_STRING, _list(_STRING))
        elif field.name not in _NOT_IN_JSON:
            properties[field.name] = _field(field)
    return _object(properties) | {"additionalProperties": False}


def _results(message: Any) -> Schema:
    properties = {f.name: ref("Result") if f.message_type else _field(f) for f in message.fields}
    properties |= {name: _list(row) for name, row in _result_rows().items() if name in properties}
    columns = _list(_STRING) | {"description": "The names of a mixture's columns, if it has any."}
    return _object(properties | {"columns": columns}, "version", "log_prob")


def _result_rows() -> dict[str, Schema]:
    """One row of the results that are not just a `Result`."""
    return {
        "log_prob": ref("Real"),
        "tokens": _list(_STRING),
        "top_token_ids": _list(_list(_INTEGER)),
        "top_log_probs": _list(_list(ref("Real"))),
        "top_tokens": _list(_list(_STRING)),
    }


def _message(message: Any) -> Schema:
    return _object({field.name: _field(field) for field in message.fields})


def _field(field: Any) -> Schema:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return _OBJECT | {
            "additionalProperties": _field(field.message_type.fields_by_name["value"])
        }
    if field.message_type is models_pb2.RowShape.DESCRIPTOR:  # Its parts are of its own type.
        item = ref("RowShape")
    elif field.message_type:
        item = _message(field.message_type)
    elif field.enum_type:
        item = {"enum": [value.name for value in field.enum_type.values]}
    else:
        item = _SEED if field.name == "seed" else _SCALARS.get(field.type, _INTEGER)
    return _list(item) if field.is_repeated else item


def _descriptions() -> dict[str, Schema]:
    openai = {"id": _STRING, "object": _STRING, "created": _INTEGER, "owned_by": _STRING}
    listing = {"models": _list(ref("Model")), "object": _STRING, "data": _list(ref("OpenAiModel"))}
    return {
        "Model": _message(models_pb2.Model.DESCRIPTOR),
        "RowShape": _message(models_pb2.RowShape.DESCRIPTOR),
        "OpenAiModel": _object(openai, *openai),
        "ListModelsResponse": _object(listing, *listing),
        "GetModelResponse": {"allOf": [ref("Model"), ref("OpenAiModel")]},
        "GetStatsResponse": _message(models_pb2.GetStatsResponse.DESCRIPTOR),
        "GetOpenApiResponse": _OBJECT,
    }


def _open_inference() -> dict[str, Schema]:
    messages = open_inference_pb2.DESCRIPTOR.message_types_by_name
    plain = ("ServerMetadata", "ServerLive", "ServerReady", "ModelMetadata", "ModelReady")
    parameters = _OBJECT | {"additionalProperties": {"type": ["number", "boolean", "string"]}}
    named: dict[str, Schema] = {"name": _STRING, "parameters": parameters}
    elements: dict[str, Schema] = {
        "datatype": {"enum": list(tensors.DATATYPES)},
        "shape": _list(_INTEGER),
    }
    tensor = named | elements | {"data": _list(_any(_CELL, _list(_CELL), ref("Numbers")))}
    request: dict[str, Schema] = {
        "id": _STRING,
        "parameters": parameters,
        "inputs": _list(ref("Tensor")),
    }
    response = {"model_name": _STRING, "model_version": _STRING, "outputs": _list(ref("Tensor"))}
    index = messages["RepositoryIndexResponse"].fields_by_name["models"]
    return {f"{name}Response": _message(messages[f"{name}Response"]) for name in plain} | {
        "Tensor": _object(tensor, "name", *elements),
        "ModelInferRequest": _object(request | {"outputs": _list(_object(named, "name"))}),
        "ModelInferResponse": _object(response | {"id": _STRING}, *response),
        "ModelConfigResponse": _message(messages["ModelConfig"]),
        "RepositoryIndexRequest": _object({"ready": _BOOLEAN}),
        "RepositoryIndexResponse": _field(index),
    }


def _completions() -> dict[str, Schema]:
    request = _object(_completion_members(), "model") | {"additionalProperties": False}
    logprobs = {
        "tokens": _list(_STRING),
        "token_logprobs": _list(ref("Real")),
        "text_offset": _list(_INTEGER),
        "top_logprobs": _list(_any(_OBJECT | {"additionalProperties": ref("Real")}, _NULL)),
    }
    choice: dict[str, Schema] = {
        "index": _INTEGER,
        "text": _STRING,
        "finish_reason": {"enum": ["stop", "length", None]},
        "logprobs": _any(_object(logprobs, *logprobs), _NULL),
    }
    usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), _INTEGER)
    head = {"id": _STRING, "object": _STRING, "created": _INTEGER, "model": _STRING}
    body = {
        "choices": _list(_object(choice, *choice)),
        "usage": _any(_object(usage, *usage), _NULL),
    }
    response = _object(head | body, *head, "choices")
    return {"CompletionRequest": request, "CompletionResponse": response}


def _completion_members() -> dict[str, Schema]:
    ids, number = _list(_INTEGER), {"type": "number"}
    return {
        **dict.fromkeys(("model", "user"), _STRING),
        "prompt": _any(_STRING, _list(_STRING), ids, _list(ids)),
        **dict.fromkeys(("max_tokens", "n", "best_of", "logprobs", "top_k"), _INTEGER),
        **dict.fromkeys(("temperature", "top_p"), number),
        **dict.fromkeys(("echo", "stream"), _BOOLEAN),
        "seed": _SEED | {"description": "Below 2^64."},
        "stop": _any(_STRING, _list(_STRING)),
        "stream_options": _object({"include_usage": _BOOLEAN}),
        **{name: {"const": value} for name, value in NEUTRAL.items()},
    }


def _errors() -> dict[str, Schema]:
    cause = {"status": _STRING, "reason": _STRING, "details": _OBJECT}
    error = {"code": _INTEGER, "message": _STRING, **cause}
    openai = error | {"code": _STRING, "type": _STRING, "param": _any(_STRING, _NULL)}
    return {
        "Error": _object({"error": _object(error, *error)}, "error"),
        "CompletionError": _object({"error": _object(openai, *openai)}, "error"),
        "OpenInferenceError": _object({"error": _STRING, **cause}),
    }

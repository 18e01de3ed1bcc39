"""The client's arguments as the engine's calls, and its results as the client's."""

from typing import Any

import numpy as np

from probserve import Token, _encoding, tensors
from probserve._decoding import Fields, nested_top_tokens
from probserve._encoding import Arguments
from probserve_server.local.stepping import NO_LIMITS
from probserve_server.models.calls import Array, Call, Outputs, Texts
from probserve_server.transport.codecs import native


def as_call(method: str, model: str, arguments: Arguments) -> Call:
    """Arrays go as they are. Text and tables are read just as a server would read them."""
    call = Call(model, method, options=dict(arguments))
    for name in _encoding.TENSOR_OPTIONS:
        if name in arguments:
            call.options[name] = _as_sent(arguments[name])
    others = {}
    for field in ("values", "given"):
        if type(rows := call.options.pop(field, None)) is np.ndarray:
            setattr(call, field, _as_sent(rows))
        elif rows is not None:
            others[field] = rows
    if others:
        message = _encoding.encode_arguments(method, model, others)
        read, _ = native.read_call(method, message, NO_LIMITS)
        call.table_rows = read.table_rows
        for field in others:
            setattr(call, field, getattr(read, field))
    return call


def as_fields(outputs: Outputs, copy: bool = True) -> Fields:
    """Without `copy`, an array may share its memory with another, or with the model's records."""
    fields = dict(outputs)
    for name, value in outputs.items():
        form = type(value)
        if form is np.ndarray and name == "unknown":
            fields[name] = list(value.copy())
        elif form is np.ndarray:
            fields[name] = _as_received(value, copy)
        elif form is list:
            fields[name] = [list(r) if type(r) is Texts else _as_received(r, True) for r in value]
        elif form is Texts:
            fields[name] = list(value)
    if "top_tokens" in fields:
        fields["top_tokens"] = nested_top_tokens(fields)
    return fields


def as_tokens(progress: Outputs, first_row: int) -> list[Token]:
    shared: dict[str, Any] = {name: value for name, value in progress.items() if name != "tokens"}
    return [_as_token(token | shared, first_row) for token in progress["tokens"]]


def _as_token(made: Outputs, first_row: int) -> Token:
    found: Outputs = {
        name: tuple(value) if isinstance(value, list) else value for name, value in made.items()
    }
    return Token(**found | {"row": first_row + made["row"]})


def _as_sent(array: Array) -> Array:
    array = array if tensors.wire_type(array.dtype, array.ndim) else tensors.widened(array)
    return array if array.ndim else array.reshape(1)


def _as_received(array: Array, copy: bool) -> Array:
    if array.dtype not in tensors.WIRE_TYPES:
        return tensors.widened(array)
    return array.copy() if copy else array

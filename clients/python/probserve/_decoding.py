"""A response message as results."""

from collections import deque
from itertools import repeat
from operator import attrgetter, setitem
from typing import Any, TypeAlias, TypeVar

import numpy as np

from probserve import tensors
from probserve._legend import Legend
from probserve._results import Array, Token
from probserve.v1.data_pb2 import Payload, Tensor, Texts
from probserve.v1.inference_pb2 import StreamSampleResponse

R = TypeVar("R")

Fields: TypeAlias = dict[str, Any]
"""A response's fields by name, as writable arrays, lists and numbers."""

_new, _set_attribute = object.__new__, object.__setattr__
_data = attrgetter("data")


def read_fields(response: Any) -> Fields:
    found: Fields = {}
    for described, value in response.ListFields():
        form = type(value)
        if form is Tensor:
            value = _read_array(value)
        elif form is Payload:
            value = _read_array(value.tensor) if value.HasField("tensor") else value.texts.rows[:]
        elif described.name == "unknown":
            value = _read_flags(value)
        elif form is not int and form is not str:
            value = [row.rows[:] if type(row) is Texts else _read_array(row) for row in value]
        found[described.name] = value
    if "top_tokens" in found:
        found["top_tokens"] = nested_top_tokens(found)
    return found


def nested_top_tokens(found: Fields) -> list[list[list[str]]]:
    """[rows][tokens][k], from `top_tokens` as it travels, with each row's texts in one list."""
    k = found["top_token_ids"][0].shape[1]
    return [[row[at : at + k] for at in range(0, len(row), k)] for row in found["top_tokens"]]


def _read_array(tensor: Tensor) -> Array:
    """Results come as bytes, so the checks that a server makes of a tensor are rarely needed."""
    if not (data := tensor.data):
        return tensors.read(tensor)
    array = np.frombuffer(data, tensors.DTYPES[tensor.dtype])
    return (array.reshape(shape[:]) if (shape := tensor.shape) else array).copy()


def _read_flags(rows: Any) -> list[Array]:
    """A mixture's are as many as its rows, and all of one length, so they are read as one."""
    data = list(map(_data, rows))
    if len(set(map(len, data))) != 1 or not data[0]:
        return [*map(_read_array, rows)]
    return list(np.frombuffer(bytearray().join(data), bool).reshape(len(data), -1))


def unstack(found: Fields, count: int) -> list[Fields]:
    """The fields of a reply to `count` stacked calls, as those of each."""
    calls = list(map(dict.copy, repeat(found, count)))
    for name, rows in found.items():
        if type(rows) is not int:
            ones = [[row] for row in rows] if type(rows) is list else rows[:, None]
            if len(ones) != count:
                raise ValueError(f"{name}: got {len(ones)} rows for {count} calls")
            # It sets the field of every call, in a loop that runs in C.
            deque(map(setitem, calls, repeat(name), ones), maxlen=0)
    return calls


def build(result: type[R], found: Fields, legend: Legend | None = None) -> R:
    # A frozen dataclass's constructor would cost more than all the rest of a stacked call.
    instance = _new(result)
    _set_attribute(instance, "__dict__", found)
    if legend is not None:
        _set_attribute(instance, "_legend", legend)
    return instance


def read_tokens(response: StreamSampleResponse) -> list[Token]:
    shared = (response.version, response.seed, response.given_table or None)
    return [_read_token(token, shared) for token in response.tokens]


def _read_token(token: StreamSampleResponse.Token, shared: tuple[int, int, str | None]) -> Token:
    drawn = (token.row, token.token_id, token.text, token.log_prob, token.sampling_log_prob)
    if not token.top_token_ids:
        return Token(*drawn, token.finished, *shared, token.stopped)
    top = tuple(token.top_token_ids), tuple(token.top_log_probs), tuple(token.top_tokens)
    return Token(*drawn, token.finished, *shared, token.stopped, *top)

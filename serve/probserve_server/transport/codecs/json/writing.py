"""Documents that hold arrays, as JSON. NaN is null, and an infinity is a string."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from probserve_server.models.calls import Array

_CELLS_PER_PIECE = 16_384
_CONTAINERS = (dict, list)
_INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}


def dumps(document: Any) -> bytes:
    text = orjson.dumps(document, np.ndarray.tolist)
    # The library writes an infinity as null too.
    return orjson.dumps(_spell_infinities(document)) if b"null" in text else text


def pieces(document: Any) -> Iterator[bytes]:
    """What `dumps` gives, a millisecond or two of work at a time."""
    if type(document) is dict and document:
        for index, (name, value) in enumerate(document.items()):
            yield b"%b%b:" % (b"," if index else b"{", orjson.dumps(name))
            yield from pieces(value)
        yield b"}"
    elif (size := cells(document)) <= _CELLS_PER_PIECE or type(document) is str:
        yield dumps(document)
    elif type(document[0]) is dict:
        for index, item in enumerate(document):
            yield b"," if index else b"["
            yield from pieces(item)
        yield b"]"
    else:
        step = max(1, len(document) * _CELLS_PER_PIECE // size)
        for start in range(0, len(document), step):
            yield (b"," if start else b"[") + dumps(document[start : start + step])[1:-1]
        yield b"]"


def cells(document: Any) -> int:
    """How many numbers it holds. A text counts as one for every eight characters."""
    if type(document) is np.ndarray:
        return document.size
    if isinstance(document, _CONTAINERS):
        return sum(map(cells, document.values() if type(document) is dict else document))
    return 1 + len(document) // 8 if type(document) is str else 1


def _spell_infinities(value: Any) -> Any:
    if type(value) is np.ndarray:
        return _spell_array(value).tolist()
    if isinstance(value, dict):
        return {name: _spell_infinities(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_spell_infinities(item) for item in value]
    return _INFINITIES.get(value, value) if type(value) is float else value


def _spell_array(array: Array) -> Array:
    if array.dtype.kind != "f" or not np.isinf(array).any():
        return array
    spelled = array.astype(object)
    for number, spelling in _INFINITIES.items():
        spelled[array == number] = spelling
    return spelled

"""Turning a pickle's records of NumPy arrays and standard containers into the real things.

NumPy's own unpickling trusts the file about memory layout, so arrays are built here from bytes.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from probserve_server.importers.sources.inert import Instance
from probserve_server.models.calls import Array


def build_values(root: object) -> Any:
    """`root`, with each record that is plain data replaced. Shared parts stay shared."""
    built: dict[int, tuple[object, Any]] = {}  # It holds each source, so no id is used twice.

    def build(value: Any) -> Any:
        if not isinstance(value, Instance | dict | list | tuple | set | frozenset):
            return value
        if id(value) not in built:
            built[id(value)] = (value, value)  # What a cycle back to this value finds.
            built[id(value)] = (value, _build(value, build))
        return built[id(value)][1]

    return build(root)


def _build(value: Any, build: Callable[[Any], Any]) -> Any:
    if isinstance(value, Instance):
        value.args, value.state, value.items = map(build, (value.args, value.state, value.items))
        builder = BUILDERS.get(value.name)
        return builder(value) if builder else value
    if isinstance(value, list):
        value[:] = map(build, value)
    elif isinstance(value, dict):
        pairs = [(build(key), build(item)) for key, item in value.items()]
        value.clear()
        value.update(pairs)
    else:
        return type(value)(map(build, value))
    return value


def array_from(data: Any, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any = "C") -> Array:
    """`data` is bytes, or for Python objects a list of them in C order."""
    if dtype.hasobject:
        if len(data) != math.prod(shape):
            raise ValueError(f"an array of shape {shape} has {len(data)} items")
        return np.fromiter(data, object, len(data)).reshape(shape)
    raw = data.encode("latin-1") if isinstance(data, str) else data
    flat = np.frombuffer(raw, dtype) if dtype.itemsize else np.zeros(0, dtype)
    return flat.reshape(shape, order=order).astype(dtype.newbyteorder("="))


def _dtype(record: Instance) -> np.dtype[Any]:
    """A structured type becomes opaque bytes of the same size."""
    code, order = record.args[0], record.state[1]
    if not re.fullmatch(r"[<>|=][biufcmMOSUV]\d+", order + code):
        raise ValueError(f"{code!r} is not a plain NumPy type")
    if code[0] in "mM":
        unit, count = record.state[8][1][:2]
        unit = unit.decode() if isinstance(unit, bytes) else unit
        code += "" if unit == "generic" else f"[{count}{unit}]"
    return np.dtype(object if code[0] == "O" else order + code)


def _array(record: Instance) -> Array:
    shape, dtype, is_fortran, data = record.state[-4:]
    if isinstance(data, list):
        dtype = np.dtype(object)
    return array_from(data, dtype, shape, "F" if is_fortran else "C")


def _buffer(record: Instance) -> Array:
    data, dtype, shape, order, *axes = record.args
    if order == "K":
        return array_from(data, dtype, shape).transpose(axes[0])
    return array_from(data, dtype, shape, order)


def _mapping(record: Instance) -> dict[Any, Any]:
    start = record.args[0] if record.args and isinstance(record.args[0], list | dict) else ()
    return dict(start) | dict(record.items)


def _bytes(record: Instance) -> bytes:
    data = record.args[0] if record.args else b""
    return data.encode("latin-1") if isinstance(data, str) else bytes(memoryview(data))


_NUMPY: dict[str, Callable[[Instance], Any]] = {
    "multiarray._reconstruct": _array,
    "multiarray.scalar": lambda record: array_from(record.args[1], record.args[0], ())[()],
    "numeric._frombuffer": _buffer,
}

BUILDERS: dict[str, Callable[[Instance], Any]] = {
    **{f"numpy.{core}.{name}": f for core in ("core", "_core") for name, f in _NUMPY.items()},
    "numpy.dtype": _dtype,
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": _mapping,
    "builtins.set": lambda record: set(*record.args),
    "builtins.frozenset": lambda record: frozenset(*record.args),
    "builtins.complex": lambda record: complex(*record.args),
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "_codecs.encode": _bytes,
}

"""NumPy arrays to and from the `Tensor` message. The server uses this module too."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probserve.v1 import data_pb2
from probserve.v1.data_pb2 import Tensor

DTYPES: dict[int, np.dtype[Any]] = {
    data_pb2.DATA_TYPE_FLOAT32: np.dtype("<f4"),
    data_pb2.DATA_TYPE_FLOAT64: np.dtype("<f8"),
    data_pb2.DATA_TYPE_INT32: np.dtype("<i4"),
    data_pb2.DATA_TYPE_INT64: np.dtype("<i8"),
    data_pb2.DATA_TYPE_BOOL: np.dtype("?"),
    data_pb2.DATA_TYPE_UINT8: np.dtype("u1"),
}
WIRE_TYPES: dict[np.dtype[Any], Any] = {
    dtype: code for code, dtype in DTYPES.items() if code != data_pb2.DATA_TYPE_UINT8
}
"""Those that every release of the server knows."""
MAX_AXES = 8
_FEW = 256


def wire_type(dtype: np.dtype[Any], axes: int) -> Any:
    """The `DataType` in which such an array travels as it is, or None if it must be `widened`.

    A server that does not know UINT8 takes no more than two axes either, so it loses nothing.
    """
    return data_pb2.DATA_TYPE_UINT8 if axes > 2 and dtype == np.uint8 else WIRE_TYPES.get(dtype)


def write(tensor: Tensor, array: NDArray[Any], raw: bool = True) -> None:
    """Fills an empty `tensor` from a numeric array, as bytes if `raw` and else as numbers."""
    code = WIRE_TYPES.get(array.dtype)
    if code is None and (code := wire_type(array.dtype, array.ndim)) is None:
        array = widened(array)
        code = WIRE_TYPES[array.dtype]
    tensor.dtype = code
    if array.ndim > 1:
        tensor.shape.extend(array.shape)
    if raw:
        tensor.data = array.tobytes()
    else:
        extend(tensor.numbers, array.astype(np.float64, copy=False))


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """A numeric array that has no `wire_type`, in the one that it travels as."""
    return array.astype("<i8" if np.can_cast(array.dtype, np.int64) else "<f8")


def read(tensor: Tensor) -> NDArray[Any]:
    """The tensor's array, which may be read-only. Raises ValueError if the message is malformed."""
    data = tensor.data
    dtype = DTYPES.get(tensor.dtype)
    if not data:
        numbers = tensor.numbers
        array = np.array(listed(numbers), np.float64 if numbers else dtype)
    elif tensor.numbers:
        raise ValueError("has both `data` and `numbers`; expected one of them")
    elif dtype is None:
        raise ValueError("has `data` without a known `dtype`")
    elif len(data) % dtype.itemsize:
        raise ValueError(f"has {len(data)} bytes, which is no whole number of {dtype.name}")
    else:
        array = np.frombuffer(data, dtype)
    if not (axes := len(tensor.shape)):
        return array
    if axes > MAX_AXES:
        raise ValueError(f"has {axes} axes; expected at most {MAX_AXES}")
    shape = tensor.shape[:]
    if min(shape) < 0 or math.prod(shape) != array.size:
        raise ValueError(f"has {array.size} elements, which does not fit its shape {shape}")
    return array.reshape(shape)


def listed(numbers: Any) -> Any:
    """A repeated field in the form that NumPy reads best. As a list, a long one would be huge."""
    return numbers[:] if len(numbers) <= _FEW else numbers


def extend(numbers: Any, array: NDArray[Any]) -> None:
    """Adds an array's elements to a repeated field, likewise."""
    flat = array.ravel()
    numbers.extend(flat.tolist() if flat.size <= _FEW or flat.dtype == bool else flat)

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
}
WIRE_TYPES: dict[np.dtype[Any], Any] = {dtype: code for code, dtype in DTYPES.items()}
_FEW = 256


def write(tensor: Tensor, array: NDArray[Any], raw: bool = True) -> None:
    """Fills an empty `tensor` from a numeric array, as bytes if `raw` and else as numbers."""
    code = WIRE_TYPES.get(array.dtype)
    if code is None:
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
    """A numeric array whose type is none of `WIRE_TYPES`, in the one that it travels as."""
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
    if axes > 8:
        raise ValueError(f"has {axes} axes; expected 1 or 2")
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

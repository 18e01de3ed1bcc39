"""The protocol's tensors, raw or typed, to and from arrays and texts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probserve.tensors import extend, listed
from probserve_server.engine.limits import Limits
from probserve_server.errors import InvalidField
from probserve_server.models.calls import Array, Texts

BYTES = "BYTES"

# Each numeric type, with the field of `InferTensorContents` that holds it. FP16 has none.
_NUMERIC: dict[str, tuple[np.dtype[Any], str]] = {
    "BOOL": (np.dtype("?"), "bool_contents"),
    "UINT8": (np.dtype("u1"), "uint_contents"),
    "UINT16": (np.dtype("<u2"), "uint_contents"),
    "UINT32": (np.dtype("<u4"), "uint_contents"),
    "UINT64": (np.dtype("<u8"), "uint64_contents"),
    "INT8": (np.dtype("i1"), "int_contents"),
    "INT16": (np.dtype("<i2"), "int_contents"),
    "INT32": (np.dtype("<i4"), "int_contents"),
    "INT64": (np.dtype("<i8"), "int64_contents"),
    "FP16": (np.dtype("<f2"), ""),
    "FP32": (np.dtype("<f4"), "fp32_contents"),
    "FP64": (np.dtype("<f8"), "fp64_contents"),
}
_DATATYPES = {dtype: name for name, (dtype, _) in _NUMERIC.items()}
_WIDE = {field: dtype for dtype, field in _NUMERIC.values()}
"""Each field's own type, which is the last of those that it holds."""
_LENGTH_BYTES = 4


def read(tensor: Any, raw: bytes | None, limits: Limits) -> Array | Texts:
    """An input's elements, from `raw` or else from its `contents`. No axes is one element."""
    datatype, shape = tensor.datatype, tensor.shape[:8] or [1]
    try:
        if len(shape) > 2 or not 0 <= min(shape) <= max(shape) < 2**31:
            raise ValueError(f"got shape {shape}; expected the sizes of one or two axes")
        if raw is not None and tensor.contents.ListFields():
            raise ValueError("has `contents` beside `raw_input_contents`; expected one of them")
        if datatype == BYTES:
            limits.check_rows(shape[0])
            return _read_texts(tensor, raw, shape)
        if datatype not in _NUMERIC:
            known = ", ".join([*_NUMERIC, BYTES])
            raise ValueError(f"got datatype {datatype[:20]!r}; expected one of {known}")
        return _read_numbers(tensor, raw, datatype, shape)
    except (ValueError, OverflowError) as error:
        raise InvalidField(tensor.name, f"{error}") from None


def write(response: Any, name: str, value: Array | Texts, raw: bool) -> None:
    """Adds an output. Numbers take eight bytes, so that a result's type is that of any model."""
    if isinstance(value, np.ndarray):
        if 1 < value.itemsize < 8:
            value = value.astype(np.float64 if value.dtype.kind == "f" else np.int64)
        datatype = _DATATYPES[value.dtype]
        output = response.outputs.add(name=name, datatype=datatype, shape=value.shape)
        if raw:
            response.raw_output_contents.append(value.tobytes())
        else:
            extend(getattr(output.contents, _NUMERIC[datatype][1]), value)
        return
    output = response.outputs.add(name=name, datatype=BYTES, shape=[len(value)])
    elements = [text.encode() for text in value]
    if raw:
        framed = (len(data).to_bytes(_LENGTH_BYTES, "little") + data for data in elements)
        response.raw_output_contents.append(b"".join(framed))
    else:
        output.contents.bytes_contents.extend(elements)


def _read_numbers(tensor: Any, raw: bytes | None, datatype: str, shape: list[int]) -> Array:
    dtype, field = _NUMERIC[datatype]
    if raw is None:
        array = _narrowed(np.array(listed(_contents(tensor, field, shape)), _WIDE[field]), dtype)
    elif len(raw) == (wanted := math.prod(shape) * dtype.itemsize):
        array = np.frombuffer(raw, dtype)
    else:
        raise ValueError(f"got {len(raw)} bytes; expected {wanted}, for {datatype} {shape}")
    # Half precision would overflow when it is compared with the size of a vocabulary.
    return (array.astype(np.float32) if datatype == "FP16" else array).reshape(shape)


def _narrowed(array: Array, dtype: np.dtype[Any]) -> Array:
    """A field of `contents` can hold whole numbers that are too large for the tensor's type."""
    narrow = array.astype(dtype, copy=False)
    if (
        dtype.kind in "iu"
        and narrow is not array
        and (wrong := np.flatnonzero(narrow != array)).size
    ):
        raise ValueError(f"{array[wrong[0]]} is out of bounds for {dtype.name}")
    return narrow


def _read_texts(tensor: Any, raw: bytes | None, shape: list[int]) -> Texts:
    if shape[1:] not in ([], [1]):
        raise ValueError(f"got {BYTES} {shape}; expected one text per row, [rows] or [rows, 1]")
    elements = _contents(tensor, "bytes_contents", shape) if raw is None else _unframe(raw, shape)
    texts = Texts()
    try:
        texts.extend(data.decode() for data in elements)
    except UnicodeDecodeError:
        raise ValueError(f"row {len(texts)} is not UTF-8") from None
    return texts


def _contents(tensor: Any, field: str, shape: list[int]) -> Sequence[Any]:
    if not field:
        raise ValueError(f"{tensor.datatype} must be sent in `raw_input_contents`")
    for other, _ in tensor.contents.ListFields():
        if other.name != field:
            raise ValueError(f"has `{other.name}`; expected `{field}`, for {tensor.datatype}")
    elements: Sequence[Any] = getattr(tensor.contents, field)
    if len(elements) != math.prod(shape):
        raise ValueError(f"has {len(elements)} elements, which does not fit its shape {shape}")
    return elements


def _unframe(raw: bytes, shape: list[int]) -> list[bytes]:
    elements: list[bytes] = []
    stop = 0
    while stop < len(raw) and len(elements) < shape[0]:
        start = stop + _LENGTH_BYTES
        stop = start + int.from_bytes(raw[stop:start], "little")
        elements.append(raw[start:stop])
    if stop != len(raw) or len(elements) != shape[0]:
        raise ValueError(f"its {len(raw)} bytes are not {shape[0]} texts, each after its length")
    return elements

"""Parameters and tensors as a method's options. The native requests give the names and types."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from probserve.v1 import data_pb2
from probserve.v1.inference_pb2 import MultiplexRequest
from probserve_server.engine.limits import Limits
from probserve_server.errors import InvalidField, InvalidInput
from probserve_server.models.calls import Array, Texts

_FIELDS: dict[str, Any] = {
    field.name: field
    for request in MultiplexRequest.Call.DESCRIPTOR.oneofs_by_name["request"].fields
    if request.message_type is not None
    for field in request.message_type.fields
    if field.name != "model"
}
_TENSOR = data_pb2.Tensor.DESCRIPTOR
_RANGES = {
    FieldDescriptor.TYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.TYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.TYPE_UINT64: (0, 2**64 - 1),
}

# Clients add these by themselves, to steer HTTP's binary form or their own decoding.
HINTS = frozenset({"binary_data", "binary_data_output", "binary_data_size", "content_type"})


def value_of(parameter: Any) -> Any:
    choice = parameter.WhichOneof("parameter_choice")
    return choice and getattr(parameter, choice)


def refuse_extensions(tensor: str, parameters: Mapping[str, Any]) -> None:
    """A tensor's parameters ask for things such as shared memory, so they cannot be passed over."""
    for name in parameters:
        if name not in HINTS:
            raise InvalidField(tensor, f"has the unknown parameter {name[:130]!r}")


def tensor_axes(option: str) -> int:
    """The axes of an option that can differ by row; 0 for any other."""
    field = _FIELDS.get(option)
    return 0 if field is None else 2 if field.message_type is _TENSOR else int(field.is_repeated)


def from_parameter(name: str, value: Any) -> Any:
    """A name that no request has is left for the model to refuse, since it knows its options."""
    field = _FIELDS.get(name)
    if field is None:
        return value
    if field.message_type is not None:
        raise InvalidField(name, "got a parameter; expected an input tensor")
    value = _scalar(field, value)
    return [value] if field.is_repeated else value


def from_tensor(name: str, cells: Array | Texts, limits: Limits) -> Any:
    axes = tensor_axes(name)
    if not axes:
        raise InvalidInput(
            f"there is no input {name[:130]!r}; expected `values`, `given`, a column such as "
            "`values.NAME`, or an option that differs by row"
        )
    if isinstance(cells, Texts):
        raise InvalidField(name, "got text; expected flags")
    if axes == 2:
        return cells
    limits.check_rows(len(cells))
    if not cells.size or cells.size != len(cells) or not np.isin(cells, (0, 1)).all():
        raise InvalidField(name, "expected one flag, or one per row")
    return cells.ravel().astype(bool).tolist()


def _scalar(field: Any, value: Any) -> Any:
    """Text is accepted for any type, since some clients can send no real numbers."""
    form = type(value)
    if field.type == field.TYPE_BOOL:
        expected = "true or false"
        if form is bool or value in ("true", "false"):
            return value in (True, "true")
    elif field.type in _RANGES:
        least, most = _RANGES[field.type]
        expected = f"a whole number from {least} to {most}"
        with contextlib.suppress(ValueError):
            if form in (int, str) and least <= int(value) <= most:
                return int(value)
    else:
        expected = "a number"
        with contextlib.suppress(ValueError):
            if form in (int, float, str):
                return float(value)
    raise InvalidField(field.name, f"got {value!r:.80}; expected {expected}")

"""The protocol's gRPC form: `ModelInfer` requests into calls, and results into its responses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probserve.tensors import extend, listed
from probserve_server.engine.limits import Limits
from probserve_server.errors import InvalidField
from probserve_server.models.calls import TEXT_BYTES, Array, Call, Outputs, Texts
from probserve_server.repository.catalog import Catalog
from probserve_server.transport.codecs.open_inference import codec, tensors
from probserve_server.transport.codecs.open_inference.codec import Tensors, Wanted
from probserve_server.transport.codecs.open_inference.open_inference_pb2 import (
    ModelInferRequest,
    ModelInferResponse,
)

# The field of `InferTensorContents` that holds each datatype. FP16 has none.
_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
}
_WIDE = {field: tensors.DTYPES[datatype] for datatype, field in _CONTENTS.items()}
"""Each field's own type, which is the last of those that it holds."""


class InferRequest:
    def __init__(self, message: ModelInferRequest) -> None:
        self._message = message
        self._model = codec.reference(message.model_name, message.model_version)
        self._parameters = {name: _value_of(value) for name, value in message.parameters.items()}
        self.method = codec.choose_method(self._parameters, (t.name for t in message.inputs))

    def read_wanted(self, catalog: Catalog) -> Wanted:
        message, names = self._message, []
        for output in message.outputs:
            codec.refuse_extensions(output.name, output.parameters)
            names.append(output.name)
        return Wanted(
            message.model_name.partition(":")[0],
            message.id,
            codec.check_outputs(names, self._model, self.method, catalog),
            raw=bool(message.raw_input_contents) or not message.inputs,
            timeout=codec.read_timeout(self._parameters),
        )

    def read_call(self, limits: Limits) -> Call:
        inputs, size = _read_inputs(self._message, limits)
        call = Call(self._model, self.method, size=size)
        return codec.fill_call(call, inputs, self._parameters, limits)


def write_response(wanted: Wanted, outputs: Outputs) -> ModelInferResponse:
    version = str(outputs["version"])
    response = ModelInferResponse(model_name=wanted.model, model_version=version, id=wanted.id)
    for name, found in codec.wanted_tensors(wanted, outputs).items():
        datatype, shape, value = tensors.as_output(found)
        output = response.outputs.add(name=name, datatype=datatype, shape=shape)
        if wanted.raw:
            response.raw_output_contents.append(tensors.to_raw(value))
        elif isinstance(value, np.ndarray):
            extend(getattr(output.contents, _CONTENTS[datatype]), value)
        else:
            output.contents.bytes_contents.extend([text.encode() for text in value])
    return response


def _value_of(parameter: Any) -> Any:
    choice = parameter.WhichOneof("parameter_choice")
    return choice and getattr(parameter, choice)


def _read_inputs(request: ModelInferRequest, limits: Limits) -> tuple[Tensors, int]:
    """The inputs by name, and their size in bytes."""
    described = request.inputs[:]
    raws: list[Any] = request.raw_input_contents[:] or [None] * len(described)
    if len(raws) != len(described):
        raise InvalidField(
            "raw_input_contents", f"got {len(raws)}; expected {len(described)}, one for each input"
        )
    inputs: Tensors = {}
    size = texts = 0
    for tensor, raw in zip(described, raws, strict=True):
        if (name := tensor.name) in inputs:
            raise InvalidField(name, "the input comes twice")
        codec.refuse_extensions(name, tensor.parameters)
        try:
            inputs[name] = cells = _read_tensor(tensor, raw, limits)
        except (ValueError, OverflowError) as error:
            raise InvalidField(name, f"{error}") from None
        if type(cells) is Texts:
            texts += len(cells)
            limits.check_decoding(TEXT_BYTES * texts)
        size += tensor.ByteSize() if raw is None else len(raw)
    return inputs, size


def _read_tensor(tensor: Any, raw: bytes | None, limits: Limits) -> Array | Texts:
    datatype = tensor.datatype
    shape = tensors.check(datatype, tensor.shape, limits)
    if raw is not None:
        if tensor.contents.ListFields():
            raise ValueError("has `contents` beside `raw_input_contents`; expected one of them")
        return tensors.from_raw(raw, datatype, shape)
    if datatype == tensors.BYTES:
        return tensors.decode_texts(_contents(tensor, "bytes_contents", shape))
    if (field := _CONTENTS.get(datatype)) is None:
        raise ValueError(f"{datatype} must be sent in `raw_input_contents`")
    wide = np.array(listed(_contents(tensor, field, shape)), _WIDE[field])
    return _narrowed(wide, tensors.DTYPES[datatype]).reshape(shape)


def _narrowed(array: Array, dtype: np.dtype[Any]) -> Array:
    """A field of `contents` can hold whole numbers that are too large for the tensor's type."""
    narrow = array.astype(dtype, copy=False)
    if narrow is not array and (wrong := np.flatnonzero(narrow != array)).size:
        raise ValueError(f"{array[wrong[0]]} is out of bounds for {dtype.name}")
    return narrow


def _contents(tensor: Any, field: str, shape: list[int]) -> Sequence[Any]:
    for other, _ in tensor.contents.ListFields():
        if other.name != field:
            raise ValueError(f"has `{other.name}`; expected `{field}`, for {tensor.datatype}")
    elements: Sequence[Any] = getattr(tensor.contents, field)
    tensors.check_count(len(elements), shape)
    return elements

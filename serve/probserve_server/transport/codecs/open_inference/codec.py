"""`ModelInfer` requests into calls, and results into its responses."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from probserve_server.engine.limits import Limits
from probserve_server.errors import InvalidField, InvalidInput
from probserve_server.models.base import Model
from probserve_server.models.calls import (
    RESPONSIBILITIES,
    SAMPLE,
    SCORE,
    TEXT_BYTES,
    Array,
    Call,
    Columns,
    Outputs,
    Payload,
    TableRows,
    Texts,
)
from probserve_server.repository.catalog import Catalog
from probserve_server.transport.codecs.open_inference import options, signature, tensors
from probserve_server.transport.codecs.open_inference.open_inference_pb2 import (
    ModelInferRequest,
    ModelInferResponse,
)

_PAYLOADS = {SCORE: ("values", "given"), SAMPLE: ("given",), RESPONSIBILITIES: ("values",)}

Inputs = dict[str, Array | Texts]


class Wanted(NamedTuple):
    """What a response needs to know of its request."""

    model: str
    id: str
    outputs: list[str]
    """Empty for all."""
    raw: bool

    @property
    def size(self) -> int:
        """In bytes. It is kept while the call waits, so it counts towards the call's size."""
        return len(self.id) + sum(TEXT_BYTES + len(name) for name in self.outputs)


def reference(name: str, version: str) -> str:
    return f"{name}:{version}" if version else name


def read_method(request: ModelInferRequest) -> str:
    """The parameter `method`. Without it, a call with values scores them, and any other samples."""
    if "method" not in request.parameters:
        has_values = any(tensor.name.partition(".")[0] == "values" for tensor in request.inputs)
        return SCORE if has_values else SAMPLE
    method: str = options.value_of(request.parameters["method"])
    if method not in _PAYLOADS:
        raise InvalidField("method", f"got {method!r:.80}; expected one of {', '.join(_PAYLOADS)}")
    return method


def read_call(method: str, request: ModelInferRequest, limits: Limits) -> Call:
    inputs, size = _read_inputs(request, limits)
    model = reference(request.model_name, request.model_version)
    call = Call(model, method, size=size)
    found = {name: options.value_of(value) for name, value in request.parameters.items()}
    for field in _PAYLOADS[method]:
        rows = _take_payload(field, inputs)
        if f"{field}_table" in found:
            call.table_rows = (call.table_rows or {}) | {
                field: _take_table(field, rows, found, limits)
            }
        else:
            setattr(call, field, rows)
    for name, value in found.items():
        if name != "method" and name not in options.HINTS:
            call.options[name] = options.from_parameter(name, value)
    for name, cells in inputs.items():
        if name.partition(".")[0] in _PAYLOADS[SCORE]:
            raise InvalidField(name, f"{method} takes {' and '.join(_PAYLOADS[method])}")
        if name in call.options:
            raise InvalidField(name, "comes both as an input and as a parameter")
        call.options[name] = options.from_tensor(name, cells, limits)
    return call


def read_wanted(method: str, request: ModelInferRequest, catalog: Catalog) -> Wanted:
    for output in request.outputs:
        options.refuse_extensions(output.name, output.parameters)
    names = [output.name for output in request.outputs]
    if names:
        model = catalog.find(reference(request.model_name, request.model_version)).model
        # The engine refuses a table, or a method that the model lacks.
        if model and method in model.results and not model.results[method].keys() >= set(names):
            names = _check_outputs(names, method, model)
    raw = bool(request.raw_input_contents) or not request.inputs
    return Wanted(request.model_name.partition(":")[0], request.id, names, raw)


def write_response(wanted: Wanted, outputs: Outputs) -> ModelInferResponse:
    version = str(outputs["version"])
    response = ModelInferResponse(model_name=wanted.model, model_version=version, id=wanted.id)
    found = _as_tensors(outputs)
    for name in dict.fromkeys(wanted.outputs) or found:
        if name not in found:
            raise InvalidInput(_no_output(name, found))
        tensors.write(response, name, found[name], wanted.raw)
    return response


def _check_outputs(names: list[str], method: str, model: Model) -> list[str]:
    """Generic clients name every output in the metadata. No one call has them all, so they mean
    all that it has. Any other name that the method lacks is refused before the call runs.
    """
    asked = set(names).difference(signature.TABLE_OUTPUTS)
    if asked == signature.outputs(model).keys():
        return []
    own = signature.outputs(model, method)
    for name in names:
        if name in asked and name not in own:
            others = [other for other in model.results if name in signature.outputs(model, other)]
            hint = f". It comes with the parameter method={others[0]!r}" if others else ""
            raise InvalidInput(_no_output(name, own) + hint)
    return names


def _no_output(name: str, known: Iterable[str]) -> str:
    return f"there is no output {name[:130]!r}; there are: {', '.join(known)}"


def _read_inputs(request: ModelInferRequest, limits: Limits) -> tuple[Inputs, int]:
    """The inputs by name, and their size in bytes."""
    described = request.inputs[:]
    raws: list[Any] = request.raw_input_contents[:] or [None] * len(described)
    if len(raws) != len(described):
        raise InvalidField(
            "raw_input_contents", f"got {len(raws)}; expected {len(described)}, one for each input"
        )
    inputs: Inputs = {}
    size = texts = 0
    for tensor, raw in zip(described, raws, strict=True):
        if (name := tensor.name) in inputs:
            raise InvalidField(name, "the input comes twice")
        options.refuse_extensions(name, tensor.parameters)
        inputs[name] = cells = tensors.read(tensor, raw, limits)
        if type(cells) is Texts:
            texts += len(cells)
            limits.check_decoding(TEXT_BYTES * texts)
        size += tensor.ByteSize() if raw is None else len(raw)
    return inputs, size


def _take_payload(field: str, inputs: Inputs) -> Payload | None:
    """Removes the input `field`, or its columns `field.NAME`, from `inputs`."""
    whole = inputs.pop(field, None)
    names = [name for name in inputs if name.startswith(f"{field}.")]
    if not names:
        return whole
    if whole is not None:
        raise InvalidField(field, "comes both whole and by column; expected one of them")
    cells = [(name.partition(".")[2], _as_column(inputs.pop(name))) for name in names]
    return Columns(cells, ordered=False)


def _take_table(
    field: str, rows: Payload | None, parameters: dict[str, Any], limits: Limits
) -> TableRows:
    """Removes the names of a table and its array from `parameters`. `rows` chooses from it."""
    table, array = parameters.pop(f"{field}_table"), parameters.pop(f"{field}_array", "")
    if not isinstance(table, str) or not isinstance(array, str):
        raise InvalidInput(f"{field}_table and {field}_array: expected names, as text")
    if isinstance(rows, Texts):
        return TableRows(table, array, [], rows)
    if isinstance(rows, np.ndarray) and rows.size == len(rows) and rows.dtype.kind in "iu":
        limits.check_rows(len(rows))
        return TableRows(table, array, rows.ravel().astype(np.int64).tolist(), [])
    raise InvalidField(field, "expected indices or keys of the table's rows, one a row")


def _as_column(cells: Array | Texts) -> Array | Texts:
    return cells[:, 0] if isinstance(cells, np.ndarray) and cells.shape[1:] == (1,) else cells


def _as_tensors(outputs: Outputs) -> Inputs:
    """Rows of different lengths lie end to end, and `NAME_lengths` says where they part."""
    found: Inputs = {}
    for name, value in outputs.items():
        form = type(value)
        if form is np.ndarray or form is Texts:
            found[name] = value
        elif form is list:
            found[name] = np.concatenate(value)
            found[f"{name}_lengths"] = np.array([len(row) for row in value], np.int64)
        elif form is str:
            found[name] = Texts([value])
        elif name != "version":
            found[name] = np.array([value], np.uint64)
    return found

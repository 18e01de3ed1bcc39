"""The tensors that a model takes and gives, by the protocol's names and types."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from probserve_server.models.base import Model, RowShape
from probserve_server.models.calls import SAMPLE
from probserve_server.models.results import Result
from probserve_server.transport.codecs import options
from probserve_server.transport.codecs.open_inference.tensors import BYTES

_DATATYPES = {float: "FP64", int: "INT64", bool: "BOOL", str: BYTES}
_FORMS = {"numbers": "FP64", "image": "UINT8", "text": BYTES}
"""Any other form holds codes."""


class Tensor(NamedTuple):
    datatype: str
    shape: tuple[int, ...]
    """-1 stands for any size."""


Tensors = dict[str, Tensor]

TABLE_OUTPUTS = dict.fromkeys(("values_table", "given_table"), Tensor(BYTES, (1,)))
"""The versions of the feature tables that a call read."""


def inputs(model: Model) -> Tensors:
    """A model that only samples lists no `values`, so a caller that sends all gets a sample."""
    values, given = model.spec.row_shapes()
    # Draws come back flat, and should go in again as they are.
    found = {"values": _rows(replace(values, shape=()))} if model.options.keys() - {SAMPLE} else {}
    found |= {f"given.{part.name}": _rows(part) for part in given.parts} or {"given": _rows(given)}
    for name in sorted(frozenset().union(*model.options.values())):
        if row := model.row_options.get(name):
            found[name] = _by_row(row)
        elif axes := options.tensor_axes(name):
            found[name] = Tensor("BOOL", (-1,) * axes)
    return {name: tensor for name, tensor in found.items() if 0 not in tensor.shape}


def outputs(model: Model, *methods: str) -> Tensors:
    """Of these methods, or else of all."""
    return dict(item for method in methods or model.results for item in _outputs(model, method))


def _outputs(model: Model, method: str) -> Iterator[tuple[str, Tensor]]:
    for name, result in model.results[method].items():
        yield name, _by_row(result)
        if result.ragged:
            yield f"{name}_lengths", Tensor("INT64", (-1,))
    if method == SAMPLE:
        yield "seed", Tensor("UINT64", (1,))


def _by_row(row: Result) -> Tensor:
    return Tensor(_DATATYPES[row.type], (-1, *row.shape))


def _rows(row: RowShape) -> Tensor:
    axes = () if row.form in ("text", "category") else row.shape or (row.width,)
    return Tensor(_FORMS.get(row.form, "INT64"), (-1, *axes))

"""The tensors that a model takes and gives, by the protocol's names and types."""

from collections.abc import Iterator
from typing import NamedTuple

from probserve_server.models.base import Model, RowShape
from probserve_server.models.calls import SAMPLE
from probserve_server.transport.codecs import options
from probserve_server.transport.codecs.open_inference.tensors import BYTES

_DATATYPES = {float: "FP64", int: "INT64", bool: "BOOL", str: BYTES}


class Tensor(NamedTuple):
    datatype: str
    shape: tuple[int, ...]
    """-1 stands for any size."""


Tensors = dict[str, Tensor]

TABLE_OUTPUTS = dict.fromkeys(("values_table", "given_table"), Tensor(BYTES, (1,)))
"""The versions of the feature tables that a call read."""


def inputs(model: Model) -> Tensors:
    values, given = model.spec.row_shapes()
    found = {"values": _rows(values), "given": _rows(given)}
    for name in sorted(frozenset().union(*model.options.values())):
        if axes := options.tensor_axes(name):
            found[name] = Tensor("BOOL", (-1,) if axes == 1 else (-1, values.choices or -1))
    return {name: tensor for name, tensor in found.items() if 0 not in tensor.shape}


def outputs(model: Model, *methods: str) -> Tensors:
    """Of these methods, or else of all."""
    return dict(item for method in methods or model.results for item in _outputs(model, method))


def _outputs(model: Model, method: str) -> Iterator[tuple[str, Tensor]]:
    for name, result in model.results[method].items():
        yield name, Tensor(_DATATYPES[result.type], (-1, *result.shape))
        if result.ragged:
            yield f"{name}_lengths", Tensor("INT64", (-1,))
    if method == SAMPLE:
        yield "seed", Tensor("UINT64", (1,))


def _rows(shape: RowShape) -> Tensor:
    if shape.form == "numbers":
        return Tensor("FP64", (-1, shape.width))
    return Tensor(BYTES if shape.form == "text" else "INT64", (-1,))

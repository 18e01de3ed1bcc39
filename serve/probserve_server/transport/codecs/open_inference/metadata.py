"""A model's tensors, as `ModelMetadata` describes them."""

from collections.abc import Iterator
from typing import Any

from probserve_server.models.base import Model, RowShape
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE
from probserve_server.repository.catalog import Catalog
from probserve_server.transport.codecs.open_inference import options
from probserve_server.transport.codecs.open_inference.open_inference_pb2 import (
    ModelMetadataResponse,
)
from probserve_server.transport.codecs.open_inference.tensors import BYTES


def describe(catalog: Catalog, reference: str) -> ModelMetadataResponse:
    servable = catalog.find(reference)
    model = servable.model
    methods = model.options if model else {}
    return ModelMetadataResponse(
        name=servable.name,
        versions=map(str, sorted(catalog.entry(servable.name).serving)),
        platform=f"probserve_{servable.manifest.kind}",
        inputs=_inputs(model) if model else None,
        outputs=_outputs(model) if model else None,
        properties={
            "summary": servable.content.spec.summary(),
            "methods": ",".join(methods),
            **{f"{m}_options": ",".join(sorted(names)) for m, names in methods.items()},
        },
    )


def _inputs(model: Model) -> Iterator[Any]:
    values, given = model.spec.row_shapes()
    yield _rows("values", values)
    yield _rows("given", given)
    for name in sorted(frozenset().union(*model.options.values())):
        if axes := options.tensor_axes(name):
            yield _tensor(name, "BOOL", *[-1] * axes)


def _outputs(model: Model) -> Iterator[Any]:
    """Those that every kind has. An answer also holds the kind's own results."""
    yield _tensor("log_prob", "FP64", -1)
    if SAMPLE in model.options:
        yield _rows("values", model.spec.row_shapes()[0])
        yield _tensor("sampling_log_prob", "FP64", -1)
        yield _tensor("seed", "UINT64", 1)
    if RESPONSIBILITIES in model.options:
        yield _tensor("responsibilities", "FP64", -1, -1)


def _rows(name: str, shape: RowShape) -> Any:
    if shape.form == "numbers":
        return _tensor(name, "FP64", -1, shape.width)
    return _tensor(name, BYTES if shape.form == "text" else "INT64", -1)


def _tensor(name: str, datatype: str, *shape: int) -> Any:
    return ModelMetadataResponse.TensorMetadata(name=name, datatype=datatype, shape=shape)

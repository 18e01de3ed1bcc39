"""A model's tensors, as `ModelMetadata` describes them."""

from collections.abc import Iterator
from typing import Any

from probserve_server.models.base import Model, RowShape
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE
from probserve_server.rpc.open_inference import options
from probserve_server.rpc.open_inference.open_inference_pb2 import ModelMetadataResponse
from probserve_server.rpc.open_inference.tensors import BYTES
from probserve_server.runtime.catalog import Catalog


def describe(catalog: Catalog, reference: str) -> ModelMetadataResponse:
    lane = catalog.lane(reference)
    serving, model = catalog.entry(lane.name).serving, lane.model
    return ModelMetadataResponse(
        name=lane.name,
        versions=map(str, sorted(serving)),
        platform=f"probserve_{serving[lane.version].manifest.kind}",
        inputs=_inputs(model) if model.options else None,
        outputs=_outputs(model) if model.options else None,
        properties={
            "summary": model.spec.summary(),
            "methods": ",".join(model.options),
            **{f"{m}_options": ",".join(sorted(names)) for m, names in model.options.items()},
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

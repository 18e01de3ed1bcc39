"""Descriptions: the protocol's metadata, and Triton's model configuration and repository index."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from probserve_server.repository.catalog import Catalog, ModelEntry, Servable
from probserve_server.transport.codecs.open_inference import open_inference_pb2 as pb
from probserve_server.transport.codecs.open_inference import signature
from probserve_server.transport.codecs.open_inference.signature import Tensor, Tensors
from probserve_server.transport.codecs.open_inference.tensors import BYTES

_EXTENSIONS = ("binary_tensor_data", "model_configuration", "parameters")


def describe_server() -> pb.ServerMetadataResponse:
    return pb.ServerMetadataResponse(
        name="probserve", version=version("probserve"), extensions=_EXTENSIONS
    )


def describe(catalog: Catalog, reference: str) -> pb.ModelMetadataResponse:
    servable = catalog.find(reference)
    inputs, outputs = (
        [{"name": name, **tensor._asdict()} for name, tensor in side.items()]
        for side in _signature(catalog, servable)
    )
    return pb.ModelMetadataResponse(
        name=servable.name,
        versions=map(str, sorted(catalog.entry(servable.name).serving)),
        platform=_platform(servable),
        inputs=inputs,
        outputs=outputs,
        properties=_properties(servable),
    )


def configure(catalog: Catalog, reference: str) -> pb.ModelConfig:
    """Fields at their defaults are set too, since clients look them up in the JSON form.

    To Triton's clients, a `max_batch_size` above 0 says that every tensor starts with the same
    axis of rows. Draws, tokens and the seed do not, so it is 0, and `dims` are whole shapes.
    """
    servable = catalog.find(reference)
    inputs, outputs = _signature(catalog, servable)
    needs_given = servable.model and servable.model.needs_given
    required = {name for name in inputs if needs_given and name.partition(".")[0] == "given"}
    return pb.ModelConfig(
        name=servable.name,
        platform=_platform(servable),
        backend="probserve",
        max_batch_size=0,
        input=[
            _configured(name, tensor) | {"format": "FORMAT_NONE", "optional": name not in required}
            for name, tensor in inputs.items()
        ],
        output=[_configured(name, tensor) for name, tensor in outputs.items()],
        parameters={
            name: pb.ModelParameter(string_value=text)
            for name, text in _properties(servable).items()
        },
        model_transaction_policy={"decoupled": False},
    )


def index(catalog: Catalog, ready: bool = False) -> pb.RepositoryIndexResponse:
    """Every version of every model, or only those that are `ready`."""
    return pb.RepositoryIndexResponse(
        models=[
            {"name": name, "version": str(number or ""), "state": state, "reason": reason}
            for name in sorted(catalog.entries)
            for number, state, reason in sorted(_states(catalog.entries[name]))
            if state == "READY" or not ready
        ]
    )


def _signature(catalog: Catalog, servable: Servable) -> tuple[Tensors, Tensors]:
    """Its inputs and its outputs. A feature table has neither."""
    if (model := servable.model) is None:
        return {}, {}
    served = (found for entry in catalog.entries.values() for found in entry.serving.values())
    tables = signature.TABLE_OUTPUTS if any(found.model is None for found in served) else {}
    return signature.inputs(model), signature.outputs(model) | tables


def _platform(servable: Servable) -> str:
    return f"probserve_{servable.manifest.kind}"


def _properties(servable: Servable) -> dict[str, str]:
    found = {"summary": servable.content.spec.summary(), "methods": ""}
    if model := servable.model:
        found["methods"] = ",".join(model.options)
        for method, options in model.options.items():
            found[f"{method}_options"] = ",".join(sorted(options))
            found[f"{method}_outputs"] = ",".join(signature.outputs(model, method))
    return found


def _configured(name: str, tensor: Tensor) -> dict[str, Any]:
    data_type = "TYPE_STRING" if tensor.datatype == BYTES else f"TYPE_{tensor.datatype}"
    return {"name": name, "data_type": data_type, "dims": tensor.shape}


def _states(entry: ModelEntry) -> Iterator[tuple[int, str, str]]:
    """Each version, once, with its state and the reason. 0 stands in if the model has none."""
    states = {number: ("UNAVAILABLE", failed.error) for number, failed in entry.failed.items()}
    states |= dict.fromkeys(entry.loading, ("LOADING", ""))
    states |= dict.fromkeys(entry.serving, ("READY", ""))
    for number, (state, reason) in (states or {0: ("UNAVAILABLE", entry.error)}).items():
        yield number, state, reason

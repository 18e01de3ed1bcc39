"""The catalog and the counter as messages."""

from dataclasses import asdict

from probserve.v1 import models_pb2
from probserve_server.models.table.model import FeatureTable
from probserve_server.runtime.catalog import Catalog, Entry, Serving


def list_models(catalog: Catalog) -> models_pb2.ListModelsResponse:
    entries = (catalog.entries[name] for name in sorted(catalog.entries))
    return models_pb2.ListModelsResponse(models=map(_model, entries))


def get_model(catalog: Catalog, reference: str) -> models_pb2.GetModelResponse:
    name, colon, choice = reference.partition(":")
    model = _model(catalog.entry(name))
    if colon:
        chosen = [v for v in model.versions if choice == str(v.version) or choice in v.labels]
        if not chosen:
            catalog.lane(reference)  # Raises, with the reason.
        model.ClearField("versions")
        model.versions.extend(chosen)
    return models_pb2.GetModelResponse(model=model)


def get_stats(counts: dict[tuple[str, str], int]) -> models_pb2.GetStatsResponse:
    response = models_pb2.GetStatsResponse(requests=sum(counts.values()))
    for (model, method), requests in sorted(counts.items()):
        response.counts.add(model=model, method=method, requests=requests)
    return response


def _model(entry: Entry) -> models_pb2.Model:
    versions = [_serving(entry, serving) for serving in entry.serving.values()]
    for number, failed in entry.failed.items():
        state = models_pb2.VERSION_STATE_FAILED
        versions.append(models_pb2.ModelVersion(version=number, state=state, error=failed.error))
    if entry.loading is not None:
        state = models_pb2.VERSION_STATE_LOADING
        versions.append(models_pb2.ModelVersion(version=entry.loading, state=state))
    versions.sort(key=lambda version: version.version)
    return models_pb2.Model(
        name=entry.name, default_version=entry.default, versions=versions, error=entry.error
    )


def _serving(entry: Entry, serving: Serving) -> models_pb2.ModelVersion:
    number, model = serving.lane.version, serving.lane.model
    values, given = (models_pb2.RowShape(**asdict(shape)) for shape in model.spec.row_shapes())
    return models_pb2.ModelVersion(
        version=number,
        state=models_pb2.VERSION_STATE_SERVING,
        kind=serving.manifest.kind,
        summary=model.spec.summary(),
        methods=list(model.options),
        values=values,
        given=given,
        provenance=models_pb2.Provenance(**serving.manifest.provenance.model_dump()),
        device=str(model.graph.device),
        labels=sorted(label for label, target in entry.labels.items() if target == number),
        table=_table(model) if isinstance(model, FeatureTable) else None,
    )


def _table(table: FeatureTable) -> models_pb2.TableContents:
    return models_pb2.TableContents(
        arrays=[array.model_dump() for array in table.spec.arrays],
        key=table.spec.key,
        values_json=table.values_json,
    )

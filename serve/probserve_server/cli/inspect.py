"""`probserve inspect`."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import click

from probserve_server.bundle import layout
from probserve_server.bundle.reading import Bundle
from probserve_server.cli.output import Records, say
from probserve_server.cli.parameters import PATH
from probserve_server.errors import FileError
from probserve_server.importers.detect import import_any, is_transformer_lm
from probserve_server.importers.lm import lstm
from probserve_server.importers.lm.transformer import runs
from probserve_server.importers.policy import chains, suggestions
from probserve_server.importers.policy.baselines.sb3.policy_files import is_saved_policy
from probserve_server.importers.policy.importing import import_policy
from probserve_server.importers.policy.onnx.policy import Traced
from probserve_server.importers.policy.options import NeedsFlag
from probserve_server.importers.policy.pytorch.layers import dense_layers
from probserve_server.importers.policy.suggestions import Suggestion
from probserve_server.importers.policy.variables import Variables, checkpoint_variables
from probserve_server.importers.sources import state_dicts
from probserve_server.importers.sources.checkpoint import Checkpoint, is_checkpoint, open_checkpoint
from probserve_server.importers.sources.faults import reading
from probserve_server.importers.sources.formats import STATE_DICTS, Format, Source, identify
from probserve_server.importers.sources.onnx_files import read_graph
from probserve_server.models.base import Spec
from probserve_server.models.kinds import read_spec
from probserve_server.models.mixture.spec import MixtureSpec


@click.command()
@click.argument("path", type=PATH)
def inspect(path: Path) -> None:
    """Show what a checkpoint, a model file or a bundle holds.

    A bundle is checked against its checksums. A model's folder or a repository shows every bundle.
    """
    if path.name in (layout.MANIFEST, layout.WEIGHTS):
        path = path.parent
    if (path / layout.MANIFEST).exists():
        _show_bundle(path)
    elif is_transformer_lm(path):
        _show({"steps": _listed(runs.checkpoints(path))})
        _show_source(path)
    elif is_checkpoint(path):
        with open_checkpoint(path) as checkpoint:
            _show_checkpoint(checkpoint)
    elif folders := _bundles_under(path):
        _list_bundles(folders)
    elif (source := identify(path)).format in STATE_DICTS:
        _show_state_dict(source)
    elif source.format is Format.ONNX:
        _show_graph(source)
    else:
        _show_source(path)


def _show_source(path: Path) -> None:
    try:
        draft = import_any(path)
    except NeedsFlag as error:
        _show({"format": identify(path).format, "to import": error})
        return
    assert isinstance(draft.architecture, Spec)
    origin = draft.provenance
    _show({"format": origin.format, draft.kind: draft.architecture.summary()})
    _show({"source": origin.source if draft.kind == "lm" else None})
    columns = ", ".join(getattr(draft.architecture, "columns", None) or ())
    _show({"columns": columns, "step": origin.step, "weights": origin.weights})
    _show({"precision": origin.precision})
    _show_limits(draft.architecture)
    _show_shapes(draft.shapes())


def _show_bundle(folder: Path) -> None:
    bundle = Bundle(folder)
    manifest = bundle.manifest
    facts = {
        "bundle": f"{folder}, format {manifest.format}, {bundle.size:,} bytes, checksums match"
    }
    origin = manifest.provenance.model_dump()
    origin["averaged"] = _listed(origin["averaged"])
    origin["steps"] = _listed(origin.pop("averaged_steps") or ())
    spec = read_spec(bundle)
    _show(facts | {manifest.kind: spec.summary()} | origin)
    _show_limits(spec)
    _show_shapes(bundle.shapes())


def _show_limits(spec: Spec) -> None:
    """The columns that a mixture does not use, and what its pipeline makes impossible."""
    if not isinstance(spec, MixtureSpec):
        return
    _show({"left out": _listed(spec.left_out or ())})
    lacks = spec.lacks or {}
    for cause in dict.fromkeys(lacks.values()):
        _show({"lacks": f"{_listed(a for a in lacks if lacks[a] == cause)}, since {cause}"})


def _show_checkpoint(checkpoint: Checkpoint) -> None:
    _show({"checkpoint": checkpoint.prefix, "format": checkpoint.format, "step": checkpoint.step()})
    if lstm.is_lstm(checkpoint):
        try:
            spec = lstm.infer_spec(checkpoint)
            _show({"lm": spec.summary()})
            _show(
                {
                    "weights": "ema and raw"
                    if lstm.find_averages(checkpoint, len(spec.layers))
                    else "raw"
                }
            )
        except FileError as error:
            _show({"problem": error})
        _show_shapes(checkpoint.shapes)
    else:
        _show_variables(checkpoint_variables(checkpoint))


def _show_variables(variables: Variables) -> None:
    _show({"weights": "ema and raw" if variables.averages else None})
    if layers := list(chains.dense_layers(variables.shapes).values()):
        for chain in chains.candidate_chains(layers)[:12]:
            _show({"layers": chains.describe(chain)})
    _show_shapes(variables.shapes, variables.labels)


def _show_state_dict(source: Source) -> None:
    with reading(source.path, "a state dict"):
        saved = state_dicts.load(source)
        if is_saved_policy(saved):
            _show_source(source.path)
            return
        file = state_dicts.flatten(source, saved)
    layers = dense_layers(file).values()
    _show({"format": source.format})
    _show({"layers": _listed(f"{x.name} ({x.inputs}-{x.outputs})" for x in layers)})
    _show_command(source, lambda: suggestions.for_state_dict(file))
    _show_shapes(file.shapes)


def _show_graph(source: Source) -> None:
    with reading(source.path, "an ONNX model"):
        traced = Traced.of(read_graph(source.path))
    _show({"format": f"{source.format}, opset {traced.graph.opset}"})
    for line in traced.describe():
        _show({"output": line})
    _show_command(source, Suggestion, lambda: suggestions.for_graph(traced))
    _show_shapes({name: array.shape for name, array in traced.graph.weights.items()})


def _show_command(source: Source, *attempts: Callable[[], Suggestion]) -> None:
    """The first of these that imports the source. If none does, the last one's fault."""
    for attempt in attempts:
        try:
            suggestion = attempt()
            draft = import_policy(source.path, suggestion.options)
            break
        except FileError as error:
            problem = str(error).removeprefix(f"{source.path}: ")
    else:
        _show({"problem": problem})
        return
    assert isinstance(draft.architecture, Spec)
    command = ["probserve", "import", "policy", str(source.path), "--to", "models/agent"]
    _show({"policy": draft.architecture.summary()})
    _show({"to import": shlex.join(command + suggestion.arguments)})
    for doubt in suggestion.doubts:
        _show({"check": doubt})


def _bundles_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return []
    models = [path] if layout.versions(path) else sorted(filter(Path.is_dir, path.iterdir()))
    folders = [folder for model in models for folder in layout.versions(model).values()]
    return folders if any((folder / layout.MANIFEST).exists() for folder in folders) else []


def _list_bundles(folders: list[Path]) -> None:
    damaged = 0
    for folder in folders:
        try:
            bundle = Bundle(folder)
            say(f"{folder}: {bundle.manifest.kind}, {read_spec(bundle).summary()}")
        except FileError as error:
            say(f"{folder}: {error}")
            damaged += 1
    if damaged:
        raise FileError(f"{damaged} of {len(folders)} bundles cannot be served")


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _show(facts: Mapping[str, object]) -> None:
    for name, value in facts.items():
        if value is not None and value != "":
            say(f"{name + ':':12}{value}")


def _show_shapes(
    shapes: Mapping[str, tuple[int, ...]], labels: Mapping[str, str] | None = None
) -> None:
    say()
    Records("table").write(
        {
            "tensor": list(shapes),
            "shape": [str(list(s)) for s in shapes.values()],
            "label": [labels[name] for name in shapes] if labels else None,
        }
    )

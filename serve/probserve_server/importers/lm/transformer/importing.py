"""What a source means: a saved model, a training run, or a model on the hub."""

import logging
from dataclasses import replace
from pathlib import Path

from probserve_server.bundle.manifest import source_name
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer import files, runs
from probserve_server.importers.lm.transformer.averages import Average, import_average
from probserve_server.importers.lm.transformer.folders import read_folder
from probserve_server.importers.lm.transformer.hub import HubModel

_log = logging.getLogger(__name__)

_WEIGHTS = ("model*.safetensors", files.WEIGHTS_INDEX, "pytorch_model*.bin")
_SIGNS = (*_WEIGHTS, files.TOKENIZER, files.TOKENIZER_CONFIG, "generation_config.json")


def is_transformer(source: Path) -> bool:
    if HubModel.at(source):
        return True
    folder = _folder(source)
    return any(map(_is_saved_model, (folder, *runs.checkpoints(folder).values())))


def import_transformer(source: Path, average: Average | None = None) -> Draft:
    if model := HubModel.at(source):
        if average:
            raise FileError(f"--average needs a run's folder, and {model} is one model on the hub")
        return _import_from_hub(model)
    folder = _folder(source)
    if average:
        return import_average(folder, _checkpoints(folder), average)
    if runs.checkpoints(folder) and not _has_weights(folder):
        folder = list(_checkpoints(folder).values())[-1]
    return read_folder(folder).draft(source_name(folder), step=runs.step_of(folder), weights="raw")


def _folder(source: Path) -> Path:
    """A model's config or weights stand for its folder."""
    is_part = source.name == files.CONFIG or any(map(source.match, _WEIGHTS))
    return source.parent if is_part and source.is_file() else source


def _is_saved_model(folder: Path) -> bool:
    """Other trainers write a `config.json` too."""
    has_signs = any(any(folder.glob(pattern)) for pattern in _SIGNS)
    return (has_signs and (folder / files.CONFIG).exists()) or _is_adapter(folder)


def _is_adapter(folder: Path) -> bool:
    return (folder / files.ADAPTER_CONFIG).exists()


def _has_weights(folder: Path) -> bool:
    return _is_adapter(folder) or any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def _checkpoints(run: Path) -> dict[int, Path]:
    found, finished = runs.checkpoints(run), runs.finished_checkpoints(run)
    if not found:
        raise FileError(f"--average needs checkpoint-STEP folders, and {run} has none")
    for step in found.keys() - finished.keys():
        _log.warning("Leaving out %s, which has no trainer_state.json yet", found[step])
    return finished


def _import_from_hub(model: HubModel) -> Draft:
    # The hub's client takes a while to import, and no other source needs it.
    from probserve_server.importers.lm.transformer.downloads import download

    folder = download(model)
    return read_folder(folder).draft(str(replace(model, revision=folder.name)), weights="raw")

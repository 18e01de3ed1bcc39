"""Sources that say enough about themselves to be imported with no options."""

import re
from collections.abc import Callable
from pathlib import Path

from probserve_server.bundle import layout
from probserve_server.bundle.writing import Draft, publish
from probserve_server.errors import FileError
from probserve_server.importers.lm import lstm
from probserve_server.importers.lm.transformer.files import CONFIG
from probserve_server.importers.lm.transformer.importing import import_transformer, is_transformer
from probserve_server.importers.mixture.importing import NPZ_ARRAYS, import_mixture
from probserve_server.importers.policy.importing import import_policy
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.policy.pytorch import layers as torch_layers
from probserve_server.importers.sources import checkpoint, state_dicts
from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.formats import MIXTURES, Format, identify
from probserve_server.importers.varfeeder import is_varfeeder

_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zip)$")
_TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".npy", ".parquet", ".feather", ".arrow"),
    *(".xls", ".xlsb", ".xlsm", ".xlsx", ".ods"),
}


def kind_of(path: Path) -> str:
    """Which `import` command is for a source. JSON is taken for a mixture's."""
    if is_transformer_lm(path):
        return "lm"
    if is_varfeeder(path):
        return "table"
    if checkpoint.is_checkpoint(path):
        return "lm" if _is_lm(path) else "policy"
    if Path(_COMPRESSED.sub("", path.name.lower())).suffix in _TABLE_SUFFIXES:
        return "table"
    try:
        source = identify(path)
    except FileError:
        if path.is_dir() and any(path.rglob("*.parquet")):
            return "table"
        raise
    if source.format is Format.NPZ:
        arrays = {name.removesuffix(".npy") for name in Archive(source.path).names}
        return "table" if arrays.isdisjoint(NPZ_ARRAYS) else "mixture"
    return "mixture" if source.format in MIXTURES else "policy"


def is_transformer_lm(path: Path) -> bool:
    return is_transformer(path) and not _is_policy_with_config(path)


def _is_policy_with_config(path: Path) -> bool:
    """The hub's mixin saves any PyTorch module as `model.safetensors` beside a `config.json`."""
    folder = path if path.is_dir() else path.parent
    if not (path == folder or path.suffix == ".safetensors") or not (folder / CONFIG).is_file():
        return False
    if b'"model_type"' in (folder / CONFIG).read_bytes():
        return False
    try:
        source = identify(path)
        if source.format is not Format.SAFETENSORS:
            return False
        file = state_dicts.flatten(source, state_dicts.load(source))
    except FileError:
        return False
    return bool(torch_layers.dense_layers(file)) and not torch_layers.is_transformer(file)


def _is_lm(path: Path) -> bool:
    with checkpoint.open_checkpoint(path) as opened:
        return lstm.is_lstm(opened)


def model_folder(source: Path, new_folder: Callable[[], Path]) -> Path:
    """A model's folder or a bundle: `source` itself, or else its import, in a new folder."""
    is_model = source.is_dir() and layout.versions(source) and not checkpoint.is_checkpoint(source)
    if is_model or (source / layout.MANIFEST).exists():
        return source
    return publish(import_any(source), new_folder() / "model").parent


def import_any(path: Path) -> Draft:
    if is_transformer_lm(path):
        return import_transformer(path)
    source = identify(path)
    if source.format is Format.CHECKPOINT:
        return _import_checkpoint(path)
    if source.format in MIXTURES:
        return import_mixture(source.path)
    try:
        return import_policy(source.path, PolicyOptions())
    except NeedsFlag as error:
        raise NeedsFlag(f"{error}. Use `probserve import policy` for that") from None


def _import_checkpoint(path: Path) -> Draft:
    if _is_lm(path):
        return lstm.import_lstm(path)
    raise FileError(
        f"{path} is a checkpoint that does not describe itself; "
        "if it is a policy, run `probserve import policy` with its --activation first"
    )

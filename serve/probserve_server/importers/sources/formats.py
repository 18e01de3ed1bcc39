"""Telling a source's format from its contents."""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from probserve_server.errors import FileError
from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.checkpoint import is_checkpoint
from probserve_server.importers.sources.faults import reading
from probserve_server.importers.sources.inert import short_name
from probserve_server.importers.sources.other_formats import refuse_other_lm
from probserve_server.importers.sources.pickles import is_pickle, read_pickle
from probserve_server.importers.sources.torch_files import is_old_format

RESULT_FILE = "result.json"
_MODEL_SUFFIXES = (".zip", ".pkl", ".pickle", ".joblib", ".skops", ".keras", ".h5")
_WEIGHTS_SUFFIXES = (".pt", ".pth", ".cleanrl_model", ".safetensors", ".onnx")
# A header's length, which is under 4 GB, and then its JSON.
_SAFETENSORS_START = re.compile(rb"(?s).{4}\0{4}\{")
# The format's version, and then the tag of one of a model's other fields.
_ONNX_START = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_MESSAGEPACK_START = re.compile(rb"[\x81-\x8f][\xa1-\xbf]")
_SAVE_STATE_DICT = "save `torch.save(model.state_dict(), path)`, or export the model to ONNX"
_STATISTICS = ("VecNormalize", "RunningMeanStd")
_LFS_POINTER = b"version https://git-lfs"


class Format(StrEnum):
    """The values are what a bundle's provenance records."""

    CHECKPOINT = "tensorflow"
    JSON = "em-result-json"
    NPZ = "npz"
    SKLEARN_PICKLE = "sklearn-pickle"
    SKOPS = "skops"
    SB3 = "sb3-zip"
    SB2_ZIP = "sb2-zip"
    SB2_PICKLE = "sb2-pkl"
    KERAS = "keras"
    KERAS_H5 = "keras-h5"
    TORCH = "pytorch"
    SAFETENSORS = "safetensors"
    ONNX = "onnx"


MIXTURES = (Format.JSON, Format.NPZ, Format.SKLEARN_PICKLE, Format.SKOPS)
STATE_DICTS = (Format.TORCH, Format.SAFETENSORS)

_MEMBERS = {
    Format.SB3: {"data", "policy.pth"},
    Format.SB2_ZIP: {"data", "parameters"},
    Format.SKOPS: {"schema.json"},
    Format.KERAS: {"config.json", "model.weights.h5"},
}


@dataclass(frozen=True)
class Source:
    path: Path
    format: Format


def identify(path: Path) -> Source:
    """A folder means its checkpoint, or the one model file in it. Text is taken for JSON."""
    if is_checkpoint(path):
        return Source(path, Format.CHECKPOINT)
    if not path.exists():
        return _zipped(path, "does not exist, and no checkpoint has that prefix")
    with reading(path, "a model"):
        return _in_folder(path) if path.is_dir() else Source(path, _file_format(path))


def refuse_lfs_pointer(path: Path) -> None:
    if _start(path) == _LFS_POINTER:
        raise FileError(f"{path} is a Git LFS pointer, not the model; fetch it with `git lfs pull`")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER))


def _file_format(path: Path) -> Format:
    refuse_lfs_pointer(path)
    refuse_other_lm(path)
    start = _start(path)
    # A header's length can spell any other format's first bytes, so this comes first.
    if _SAFETENSORS_START.match(start):
        return Format.SAFETENSORS
    if _ONNX_START.match(start):
        return Format.ONNX
    if is_old_format(start):
        return Format.TORCH
    if start.startswith(b"PK"):
        return _zip_format(Archive(path))
    if start.startswith(b"\x89HDF"):
        return Format.KERAS_H5
    if is_pickle(path):
        return _pickle_format(path)
    if path.suffix == ".cleanrl_model" and _MESSAGEPACK_START.match(start):
        raise FileError(
            f"{path} has Flax's format, as CleanRL's JAX agents do; it is not supported"
        )
    if path.suffix in (*_MODEL_SUFFIXES, *_WEIGHTS_SUFFIXES):
        raise FileError(f"{path} is damaged: it does not start as a {path.suffix} file does")
    return Format.JSON


def _zip_format(archive: Archive) -> Format:
    if found := _by_members(archive):
        return found
    inner = {name.partition("/")[2] for name in archive.names}
    if "constants.pkl" in inner:
        raise FileError(f"TorchScript is code, so it is not supported; {_SAVE_STATE_DICT}")
    if "archive_format" in inner:
        raise FileError(f"a `torch.export` program is not supported; {_SAVE_STATE_DICT}")
    if "data.pkl" in inner:
        return Format.TORCH
    if not all(name.endswith(".npy") for name in archive.names):
        members = ", ".join(sorted(archive.names)[:6])
        raise FileError(f"the zip is in no known format; unpack it, if a model is among {members}")
    return Format.NPZ


def _by_members(archive: Archive) -> Format | None:
    return next((found for found, names in _MEMBERS.items() if names <= archive.names), None)


def _pickle_format(path: Path) -> Format:
    value = read_pickle(path)
    if short_name(value) in _STATISTICS:
        raise FileError(f"{path} holds an agent's statistics, not a model; give the agent's file")
    is_agent = isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], dict)
    return Format.SB2_PICKLE if is_agent else Format.SKLEARN_PICKLE


def _in_folder(folder: Path) -> Source:
    if (folder / RESULT_FILE).exists():
        return Source(folder / RESULT_FILE, Format.JSON)
    if unpacked := _by_members(Archive(folder)):
        return Source(folder, unpacked)
    if (folder / "saved_model.pb").exists():
        raise FileError(
            "a SavedModel holds code, so it is not supported; "
            f"its weights are the checkpoint {folder / 'variables'}"
        )
    # An agent's own file says more than the weights that were exported beside it.
    files = _files(folder, _MODEL_SUFFIXES) or _files(folder, _WEIGHTS_SUFFIXES)
    if not files:
        refuse_other_lm(folder)
        return _zipped(folder, f"holds no bundle, checkpoint, model file or {RESULT_FILE}")
    if len(files) > 1:
        names = ", ".join(path.name for path in files)
        raise FileError(f"{folder} holds several models; name one of: {names}")
    return identify(files[0])


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix in suffixes and path.name[0] != "." and not holds_statistics(path)
    )


def _zipped(path: Path, problem: str) -> Source:
    """Stable-Baselines adds `.zip` to a name when it saves and loads."""
    if not (zipped := Path(f"{path}.zip")).is_file():
        raise FileError(f"{path} {problem}")
    return identify(zipped)


def holds_statistics(path: Path) -> bool:
    """Whether this is a pickle of Stable-Baselines' statistics. Its class's name comes first."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(128)
    return start.startswith(b"\x80") and any(name.encode() in start for name in _STATISTICS)

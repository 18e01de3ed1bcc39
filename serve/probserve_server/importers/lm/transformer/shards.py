"""A folder's safetensors, in one file or in shards."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from probserve_server.bundle.reading import require_finite
from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer.files import WEIGHTS, WEIGHTS_INDEX, read_json
from probserve_server.importers.sources.faults import reading
from probserve_server.importers.sources.formats import refuse_lfs_pointer
from probserve_server.importers.sources.other_formats import NO_GGUF

FLOATS = {
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F16": np.dtype("<f2"),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
}

_SAVE_AGAIN = "load the model in transformers, and call `save_pretrained`, which writes safetensors"
_OTHER_WEIGHTS = {
    "pytorch_model*.bin": f"PyTorch's pickles are not supported; {_SAVE_AGAIN}",
    "*.gguf": NO_GGUF,
    "tf_model*.h5": f"TensorFlow's format is not supported; {_SAVE_AGAIN}",
    "flax_model*.msgpack": f"Flax's format is not supported; {_SAVE_AGAIN}",
    "model-*-of-*.safetensors": f"its shards need their {WEIGHTS_INDEX}",
    "*.safetensors": f"the weights must be named {WEIGHTS}",
}


@dataclass(frozen=True)
class Stored:
    """A tensor that has not been read yet."""

    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    """Of its first byte in the file."""
    written: int
    """The file's time of modification, when its header was read."""

    def read(self, rows: slice = slice(None)) -> NDArray[np.float32]:
        # For some rows of a tensor, the library would read all of it or map the file, and a
        # mapped file that a trainer cuts short ends the process.
        start, stop, _ = rows.indices(self.shape[0])
        stored = np.empty((stop - start, *self.shape[1:]), FLOATS[self.dtype])
        with _reading(self.path), self.path.open("rb") as file:
            file.seek(self.offset + start * stored.strides[0])
            is_whole = file.readinto(stored.view(np.uint8).data) == stored.nbytes
            if not is_whole or self.path.stat().st_mtime_ns != self.written:
                raise FileError(f"{self.path} changed while it was being read")
        with np.errstate(over="ignore", invalid="ignore"):
            array = stored.astype(np.float32, copy=False)
        require_finite(f"{self.path}: {self.name}", array)
        return array


def list_tensors(folder: Path) -> dict[str, Stored]:
    """Reads only the files' headers, which also shows whether each file is whole."""
    tensors: dict[str, Stored] = {}
    for path in _files(folder):
        for stored in _in_file(path):
            if (twin := tensors.setdefault(stored.name, stored)) is not stored:
                raise FileError(f"{path}: {stored.name} is also in {twin.path.name}")
    return tensors


def shard_names(index: Path) -> list[str]:
    with reading(index, "an index of shards"):
        names: list[str] = sorted(set(read_json(index)["weight_map"].values()))
        for name in names:
            if Path(name).name != name or not name.endswith(".safetensors"):
                raise FileError(f"{name!r} is not a safetensors file in the same folder")
    return names


def no_weights(where: object, names: Collection[str]) -> FileError:
    """For a model whose files, `names`, include neither the weights nor their index."""
    for pattern, problem in _OTHER_WEIGHTS.items():
        for name in sorted(names):
            if Path(name).match(pattern):
                return FileError(f"{where} has {name}, and no {WEIGHTS}: {problem}")
    return FileError(f"{where} has no {WEIGHTS}, and weights are read only from safetensors")


def _files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    if (folder / WEIGHTS_INDEX).exists():
        return [folder / name for name in shard_names(folder / WEIGHTS_INDEX)]
    raise no_weights(folder, [path.name for path in folder.glob("*")])


def _in_file(path: Path) -> list[Stored]:
    with _reading(path):
        refuse_lfs_pointer(path)
        written = path.stat().st_mtime_ns
        # The library checks the header against itself and the file's size, but keeps its offsets.
        with safe_open(path, "numpy", backend="pread") as checked, path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            entries, start = {name: header[name] for name in checked.offset_keys()}, file.tell()
    return [
        Stored(path, name, e["dtype"], tuple(e["shape"]), start + e["data_offsets"][0], written)
        for name, e in entries.items()
    ]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except (SafetensorError, ValueError, KeyError) as error:
        raise FileError(
            f"{path} is cut short or damaged; copy or download it again ({error})"
        ) from None

"""A folder's safetensors, in one file or in shards."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the bfloat16 that safetensors asks for by name)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from probserve_server.bundle.reading import require_finite
from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer.files import WEIGHTS, WEIGHTS_INDEX, read_json
from probserve_server.importers.sources.faults import reading
from probserve_server.importers.sources.formats import refuse_lfs_pointer
from probserve_server.importers.sources.other_formats import NO_GGUF

FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}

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
    written: int
    """The file's time of modification, when its header was read."""

    def read(self, rows: slice | None = None) -> NDArray[np.float32]:
        with _opened(self.path) as file:
            stored = file.get_slice(self.name)[rows] if rows else file.get_tensor(self.name)
            if self.path.stat().st_mtime_ns != self.written:
                raise FileError(f"{self.path} changed while it was being read")
        with np.errstate(over="ignore", invalid="ignore"):
            array: NDArray[np.float32] = stored.astype(np.float32, copy=False)
        require_finite(f"{self.path}: {self.name}", array)
        return array


def list_tensors(folder: Path) -> dict[str, Stored]:
    """Reads only the files' headers, which also shows whether each file is whole."""
    tensors: dict[str, Stored] = {}
    for path in _files(folder):
        with _opened(path) as file:
            written = path.stat().st_mtime_ns
            for name in file.offset_keys():
                if name in tensors:
                    raise FileError(f"{path}: {name} is also in {tensors[name].path.name}")
                header = file.get_slice(name)
                shape = tuple(header.get_shape())
                tensors[name] = Stored(path, name, header.get_dtype(), shape, written)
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


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        refuse_lfs_pointer(path)
        # Mapped pages would count as resident memory.
        with safe_open(path, "numpy", backend="pread") as file:
            yield file
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except SafetensorError as error:
        raise FileError(
            f"{path} is cut short or damaged; copy or download it again ({error})"
        ) from None

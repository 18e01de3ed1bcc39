"""TensorFlow checkpoints, V1 and V2, given as a folder, a prefix or one of their files."""

import glob
import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.reading import require_finite
from probserve_server.errors import FileError
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)

_SUFFIX = re.compile(r"(\.index|\.meta|\.data-\d{5}-of-\d{5}|-\d{5}-of-\d{5})$")
_STEP = re.compile(r"(^|/)global_step$|^(global_)?step/\.ATTRIBUTES/VARIABLE_VALUE$")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_STATE_FILE = "checkpoint"
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # Ends a V1 file and a V2 index.


class Checkpoint:
    def __init__(self, prefix: Path, format_name: str, reader: Any) -> None:
        self.prefix = prefix
        self.format = format_name
        self._reader = reader
        self.shapes: dict[str, tuple[int, ...]] = {
            name: tuple(shape) for name, shape in sorted(reader.get_variable_to_shape_map().items())
        }
        self.types = {
            name: dtype.name for name, dtype in reader.get_variable_to_dtype_map().items()
        }

    def weight(self, name: str) -> Array:
        """A variable as finite float32."""
        if not self.types[name].startswith(("float", "bfloat")):
            raise FileError(f"{self.prefix}: {name} is {self.types[name]}; expected floats")
        with np.errstate(over="ignore"):
            array = self.read(name).astype(np.float32, copy=False)
        require_finite(f"{self.prefix}: {name}", array)
        return array

    def step(self) -> int | None:
        for name, shape in self.shapes.items():
            if _STEP.search(name) and not shape and (step := self.read(name)) >= 0:
                return int(step)
        return _step_in_name(self.prefix)

    def object_graph(self) -> bytes | None:
        """The serialised objects, if `tf.train.Checkpoint` wrote it."""
        with _tensorflow_errors(self.prefix):
            return self._reader.get_tensor(_OBJECT_GRAPH) if _OBJECT_GRAPH in self.shapes else None

    def provenance(self, **more: Any) -> Provenance:
        return Provenance(
            source=source_name(self.prefix), format=self.format, step=self.step(), **more
        )

    def read(self, name: str) -> Array:
        """A variable in its own type."""
        with _tensorflow_errors(self.prefix):
            return np.asarray(self._reader.get_tensor(name))


@contextmanager
def open_checkpoint(source: Path) -> Iterator[Checkpoint]:
    prefix = find_prefix(source)
    files = _files(prefix)
    is_v2 = ".index" in files
    if is_v2 and not any(suffix.startswith(".data") for suffix in files):
        raise FileError(f"{prefix}.index has no .data file beside it")

    from probserve_server.compute.tensorflow import tf

    # TensorFlow reads a path as a glob, so it is shown the files under a name without brackets.
    with tempfile.TemporaryDirectory() as links:
        for suffix, file in files.items():
            Path(links, f"model{suffix}").symlink_to(file.absolute())
        pattern = "model" if is_v2 or "" in files else "model-?????-of-?????"
        with _tensorflow_errors(prefix):
            reader = tf.compat.v1.train.NewCheckpointReader(f"{links}/{pattern}")
            checkpoint = Checkpoint(prefix, f"tensorflow-v{2 if is_v2 else 1}", reader)
        yield checkpoint


def find_prefix(source: Path) -> Path:
    """The checkpoint that `source` means. In a folder: the state file's, or else the latest."""
    if source.name == _STATE_FILE and source.is_file() and not _is_table(source):
        source = source.parent
    if source.is_dir() and not _files(source):
        return _latest(source)
    prefix = _without_suffix(source)
    if _files(prefix):
        return prefix
    if source.exists():
        raise FileError(f"{source} is not a TensorFlow checkpoint, or it is cut short")
    raise FileError(f"{source} does not exist, and no checkpoint has that prefix")


def is_checkpoint(source: Path) -> bool:
    if source.is_dir():
        return bool(_prefixes(source)) or (source / _STATE_FILE).is_file()
    return bool(_files(_without_suffix(source))) or source.name == _STATE_FILE


def _latest(folder: Path) -> Path:
    prefixes = _prefixes(folder)
    if not prefixes:
        raise FileError(f"{folder} holds no TensorFlow checkpoint")
    named = _named_in_state_file(folder)
    if named and folder / named in prefixes:
        return folder / named
    families = {re.sub(r"-\d+$", "", prefix.name) for prefix in prefixes}
    if len(families) > 1:
        names = ", ".join(sorted(prefix.name for prefix in prefixes))
        raise FileError(f"{folder} holds unrelated checkpoints; name one of: {names}")
    latest = max(prefixes, key=lambda prefix: _step_in_name(prefix) or 0)
    if named:
        _log.warning(
            "the state file names %s, which is absent or cut short; using %s", named, latest.name
        )
    return latest


def _named_in_state_file(folder: Path) -> str | None:
    """The file name alone: the rest of the path may be another machine's."""
    try:
        state = (folder / _STATE_FILE).read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return None
    match = re.search(r'^\s*model_checkpoint_path:\s*"(.*)"', state, re.MULTILINE)
    return re.split(r"[/\\]", match[1])[-1] if match else None


def _prefixes(folder: Path) -> set[Path]:
    tables = (
        path for path in folder.iterdir() if ".tempstate" not in path.name and _is_table(path)
    )
    return {_without_suffix(path) for path in tables}


def _files(prefix: Path) -> dict[str, Path]:
    """The checkpoint's files by suffix; nothing if it has no index or V1 table."""
    found = {
        path.name.removeprefix(prefix.name): path
        for path in prefix.parent.glob(glob.escape(prefix.name) + "*")
        if _without_suffix(path) == prefix and path.is_file()
    }
    return found if any(map(_is_table, found.values())) else {}


def _without_suffix(path: Path) -> Path:
    return path.parent / _SUFFIX.sub("", path.name)


def _is_table(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size < len(_TABLE_MAGIC):
        return False
    with path.open("rb") as file:
        file.seek(-len(_TABLE_MAGIC), 2)
        return file.read() == _TABLE_MAGIC


def _step_in_name(prefix: Path) -> int | None:
    match = re.search(r"-(\d{1,18})$", prefix.name)
    return int(match[1]) if match else None


@contextmanager
def _tensorflow_errors(prefix: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The reader raises anything from OpError to IndexError.
        cause = re.sub(
            r"\S*/model(?=[\s.:;-]|$)",
            prefix.name,
            str(error).splitlines()[0] if str(error) else "",
        )
        raise FileError(f"{prefix} is damaged or incomplete: {cause}") from None

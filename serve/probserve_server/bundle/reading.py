"""Opening a bundle. Messages name files within the bundle only, since callers can see them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from safetensors import SafetensorError, safe_open

from probserve_server.bundle import manifest
from probserve_server.bundle.layout import MANIFEST, MAX_BUNDLE_BYTES, WEIGHTS
from probserve_server.bundle.manifest import FileEntry, Manifest, R
from probserve_server.errors import FileError


class Bundle:
    """A bundle whose every file has been checked against its manifest."""

    def __init__(
        self, folder: Path, max_bytes: int = MAX_BUNDLE_BYTES, within: Path | None = None
    ) -> None:
        """With `within`, no file may be a link to a place outside that folder."""
        self._folder = folder
        self._within = within
        self._check_inside(MANIFEST)
        self.manifest = read_manifest(folder)
        self.size = sum(entry.size for entry in self.manifest.files.values())
        if self.size > max_bytes:
            raise FileError(
                f"the bundle holds {self.size:,} bytes; "
                f"the limit is {max_bytes:,} (--max-bundle-bytes)"
            )
        for name, entry in self.manifest.files.items():
            self._check_inside(name)
            with _reading(name):
                _verify(folder / name, entry)

    def architecture(self, record: type[R]) -> R:
        return manifest.parse(record, self.manifest.architecture, f"{MANIFEST}: architecture")

    def asset(self, name: str) -> bytes:
        with _reading(name):
            return self._listed(name).read_bytes()

    def shapes(self) -> dict[str, tuple[int, ...]]:
        with self._weights() as weights:
            return {
                name: tuple(weights.get_slice(name).get_shape()) for name in weights.offset_keys()
            }

    def tensor(self, name: str, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
        """Reads a tensor, which must have this type and shape."""
        expected = (_stored_type(np.dtype(dtype)), list(shape))
        with self._weights() as weights:
            stored = weights.get_slice(name)
            if (stored.get_dtype(), stored.get_shape()) != expected:
                raise FileError(
                    f"{WEIGHTS}: {name} is {stored.get_dtype()} {stored.get_shape()}; "
                    f"the architecture needs {expected[0]} {expected[1]}"
                )
            array: NDArray[Any] = weights.get_tensor(name)
        return array

    def weight(self, name: str, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
        """Reads a tensor that must also be finite."""
        array = self.tensor(name, dtype, *shape)
        require_finite(f"{WEIGHTS}: {name}", array)
        return array

    @contextmanager
    def _weights(self) -> Iterator[Any]:
        # Mapped pages would count as resident memory on top of the arrays read from them.
        with (
            _reading(WEIGHTS),
            safe_open(self._listed(WEIGHTS), "numpy", backend="pread") as weights,
        ):
            yield weights

    def _check_inside(self, name: str) -> None:
        target = Path(os.path.realpath(self._folder / name))
        if self._within and not target.is_relative_to(os.path.realpath(self._within)):
            raise FileError(f"{name} is a link to a place outside the repository")

    def _listed(self, name: str) -> Path:
        if name not in self.manifest.files:
            raise FileError(f"{MANIFEST} does not list {name}")
        return self._folder / name


def _stored_type(dtype: np.dtype[Any]) -> str:
    """As safetensors spells it."""
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def require_finite(name: str, array: NDArray[Any]) -> None:
    # The extremes show any NaN or infinity without a temporary as large as the array.
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        raise FileError(f"{name} holds NaN or infinite values")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror or 'it is missing'}") from None
    except SafetensorError as error:
        raise FileError(f"{name}: {error}") from None


def read_manifest(folder: Path) -> Manifest:
    with _reading(MANIFEST):
        if _size(folder / MANIFEST) > manifest.MAX_MANIFEST_BYTES:
            raise FileError(f"{MANIFEST} is larger than {manifest.MAX_MANIFEST_BYTES:,} bytes")
        return manifest.parse_manifest((folder / MANIFEST).read_bytes())


def _verify(path: Path, entry: FileEntry) -> None:
    if (size := _size(path)) != entry.size:
        raise FileError(f"{path.name} has {size:,} bytes; the manifest says {entry.size:,}")
    if FileEntry.of(path) != entry:
        raise FileError(f"{path.name} does not match its checksum in the manifest")


def _size(path: Path) -> int:
    size = path.stat().st_size
    if not path.is_file():
        raise FileError(f"{path.name} is not a regular file")
    return size

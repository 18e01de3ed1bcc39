"""A table's arrays as tensors, and back. Each is stored flat, and text as UTF-8 with offsets."""

from collections.abc import Iterable

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.errors import FileError
from probserve_server.models.calls import Array, Texts
from probserve_server.models.table.spec import STRING, ArraySpec


def store(index: int, array: Array) -> dict[str, Array]:
    """The tensors of array number `index`. Text is an array of `str` objects."""
    flat = array.ravel()
    if array.dtype != object:
        return {f"array.{index}": flat.view(np.int64) if flat.dtype.kind == "M" else flat}
    encoded = [text.encode() for text in flat]
    return {
        f"array.{index}": np.frombuffer(b"".join(encoded), np.uint8),
        f"array.{index}.offsets": np.cumsum([0, *map(len, encoded)], dtype=np.int64),
    }


def spell(moment: np.datetime64) -> str:
    """As Arrow does, and so as the labels of a mixture that was fitted to the same file."""
    return str(moment).replace("T", " ")


class StoredArray:
    """One array in host memory. Never changed, so any thread may read it."""

    def __init__(self, spec: ArraySpec, index: int, bundle: Bundle) -> None:
        self.spec = spec
        name = f"array.{index}"
        if spec.dtype == STRING:
            self._offsets = offsets = bundle.tensor(f"{name}.offsets", np.int64, spec.size + 1)
            if offsets[0] or (np.diff(offsets) < 0).any():
                raise FileError(f"the offsets of {spec.name!r} do not rise from 0")
            self._text = bundle.tensor(name, np.uint8, int(offsets[-1])).tobytes()
        else:
            dtype = np.dtype(spec.dtype)
            flat = bundle.tensor(name, np.int64 if dtype.kind == "M" else dtype, spec.size)
            self._cells = flat.view(dtype).reshape(spec.shape)

    def bytes_in(self, rows: Array) -> int:
        """The size of these rows in a call, at eight bytes a number."""
        if self.spec.dtype == STRING:
            return int((self._offsets[rows + 1] - self._offsets[rows]).sum())
        return 8 * len(rows) * (self.spec.size // self.spec.shape[0])

    def take(self, rows: Array) -> Array | Texts:
        """Numbers as [rows, all other axes]. Text and dates, which have one axis, as text."""
        if self.spec.dtype == STRING:
            return self._texts(self._offsets[rows].tolist(), self._offsets[rows + 1].tolist())
        cells = self._cells[rows]
        if cells.dtype.kind == "M":
            return Texts("" if np.isnat(cell) else spell(cell) for cell in cells)
        return cells.reshape(len(rows), self.spec.size // max(1, self.spec.shape[0]))

    def _texts(self, starts: Iterable[int], stops: Iterable[int]) -> Texts:
        pieces = map(slice, starts, stops)
        return Texts(self._text[piece].decode(errors="replace") for piece in pieces)

"""What `torch.save` wrote, in either of its formats, read without PyTorch.

Both hold a pickle in which each tensor is a view of a storage, and keep the storages apart from it.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.inert import Instance, full_name, short_name
from probserve_server.importers.sources.pickles import next_pickle
from probserve_server.models.calls import Array

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_OLD_MAGIC_BYTES = _OLD_MAGIC.to_bytes(10, "little")
_OLD_PROTOCOL = 1001
_TYPES: dict[str, Any] = {
    "Float": "f4", "Double": "f8", "Half": "f2", "BFloat16": ml_dtypes.bfloat16, "Long": "i8",
    "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?", "ComplexFloat": "c8",
    "ComplexDouble": "c16", "QInt8": "i1", "QUInt8": "u1", "QInt32": "i4", "Untyped": "u1",
}  # fmt: skip
_PLAIN_TENSORS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
# With a stride of 0, a few bytes can claim to be a tensor of any size.
_MOST_REPEATS = 1 << 20


@dataclass(frozen=True)
class Tensor:
    """Its numbers are read on demand, since most of a checkpoint is the optimiser's."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Array]


@dataclass(frozen=True)
class _Storage:
    dtype: np.dtype[Any]
    read: Callable[[], Array]


def is_old_format(start: bytes) -> bool:
    """Whether a file that starts so has the format from before PyTorch 1.6."""
    return start.startswith(b"\x80") and _OLD_MAGIC_BYTES in start[:24]


def load(source: Path | bytes, where: str) -> object:
    """The saved object, inert. `tensor` tells which of its parts are tensors."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        if file.read(2) == b"PK":
            return _load_zip(Archive(source), where)
    return _load_old(source.read_bytes() if isinstance(source, Path) else source, where)


def read_state_dict(content: bytes, where: str) -> dict[str, Array]:
    return arrays(load(content, where), where)


def arrays(records: object, where: str) -> dict[str, Array]:
    """The numbers of a state dict that `load` gave."""
    if not isinstance(records, dict):
        raise FileError(f"{where} holds {full_name(records)!r}; expected a state dict")
    state = {}
    for name, record in records.items():
        if (found := tensor(name, record)) is None:
            raise FileError(f"{name} is made by {full_name(record)!r}, which is not supported")
        state[name] = found.read()
    return state


def tensor(name: str, record: object) -> Tensor | None:
    """None if the record is no tensor. A sparse or quantised one is refused when it is read."""
    if not (isinstance(record, Instance) and record.name.startswith("torch._utils._rebuild_")):
        return None
    if record.name.startswith("torch._utils._rebuild_parameter"):
        return tensor(name, record.args[0])

    def refuse() -> Array:
        raise FileError(f"{name} is made by {record.name!r}, which is not supported")

    # The seventh argument marks a view that is still to be negated or conjugated.
    if record.name not in _PLAIN_TENSORS or any(record.args[6:]):
        return Tensor((), "other", refuse)
    storage, offset, shape, strides = record.args[:4]
    if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
        raise FileError(f"{name} is damaged: its offset, shape and strides must be counts")
    return Tensor(
        tuple(shape),
        storage.dtype.name,
        lambda: _view(name, storage.read(), offset, shape, strides),
    )


def _view(
    name: str, storage: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    if 0 in shape:
        return np.zeros(shape, storage.dtype)
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if last >= storage.size or math.prod(shape) > max(storage.size, _MOST_REPEATS):
        raise FileError(
            f"{name} is damaged: it has the shape {list(shape)}, "
            f"and only {storage.size:,} numbers are stored"
        )
    steps = [step * storage.itemsize for step in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, steps).copy()


def _dtype(storage_class: object) -> np.dtype[Any]:
    kind = short_name(storage_class)
    if kind.removesuffix("Storage") not in _TYPES:
        raise FileError(f"has a {kind}, which is not supported")
    dtype: np.dtype[Any] = np.dtype(_TYPES[kind.removesuffix("Storage")])
    return dtype


def _load_zip(archive: Archive, where: str) -> object:
    (index,) = (name for name in archive.names if name.partition("/")[2] == "data.pkl")
    folder = index.removesuffix("data.pkl")
    order = f"{folder}byteorder"
    is_big_endian = order in archive.names and archive.read(order) == b"big"

    def stored(identifier: tuple[Any, ...]) -> _Storage:
        _, storage_class, key = identifier[:3]
        dtype = _dtype(storage_class)

        def read() -> Array:
            values = np.frombuffer(archive.read(f"{folder}data/{key}"), dtype)
            return values.byteswap() if is_big_endian else values

        return _Storage(dtype, read)

    return next_pickle(io.BytesIO(archive.read(index)), where, stored)


def _load_old(content: bytes, where: str) -> object:
    """Five pickles, then the storages, which are little-endian whatever the machine was."""
    file = io.BytesIO(content)
    if next_pickle(file, where) != _OLD_MAGIC or next_pickle(file, where) != _OLD_PROTOCOL:
        raise FileError(f"{where} is not a file that `torch.save` wrote")
    next_pickle(file, where)  # The machine's description.
    types: dict[str, np.dtype[Any]] = {}
    storages: dict[str, Array] = {}

    def stored(identifier: tuple[Any, ...]) -> object:
        if identifier[0] == "module":  # A class, followed by its source code.
            return identifier[1]
        _, storage_class, key, _location, size, view = identifier
        start, size = view[1:] if view else (0, size)
        dtype = types.setdefault(key, _dtype(storage_class))
        return _Storage(dtype, lambda: storages[key][start : start + size])

    saved = next_pickle(file, where, stored)
    for key in next_pickle(file, where):
        storages[key] = _next_storage(file, content, types[key], where)
    return saved


def _next_storage(file: io.BytesIO, content: bytes, dtype: np.dtype[Any], where: str) -> Array:
    """A count of elements, and then the elements."""
    start = file.tell() + 8
    count = int.from_bytes(file.read(8), "little")
    if (end := start + count * dtype.itemsize) > len(content):
        raise FileError(f"{where} is damaged or cut short: a tensor goes past its end")
    file.seek(end)
    return np.frombuffer(content, dtype, count, start)

"""The tensors in a file that `torch.save` wrote, read without PyTorch."""

import math

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.sources.archives import MAX_BYTES, Archive
from probserve_server.importers.sources.inert import Instance, full_name, short_name
from probserve_server.importers.sources.pickles import parse_pickle
from probserve_server.models.calls import Array

_TYPES = {"FloatStorage": "f4", "DoubleStorage": "f8", "HalfStorage": "f2", "LongStorage": "i8"}


def read_state_dict(content: bytes, where: str) -> dict[str, Array]:
    if not content.startswith(b"PK"):
        parse_pickle(content, where)
        raise FileError(f"{where} has the format of PyTorch before 1.6; load it and save it again")
    archive = Archive(content)
    (index,) = (name for name in archive.names if name.partition("/")[2] == "data.pkl")
    records = parse_pickle(archive.read(index), where)
    if not isinstance(records, dict):
        raise FileError(f"{where} holds {full_name(records)!r}; expected a state dict")
    folder = index.removesuffix("data.pkl")
    return {name: _tensor(name, record, archive, folder) for name, record in records.items()}


def _tensor(name: str, record: Instance, archive: Archive, folder: str) -> Array:
    """A tensor is a view of a storage, which is a member of the archive."""
    if full_name(record) != "torch._utils._rebuild_tensor_v2":
        raise FileError(f"{name} is made by {full_name(record)!r}, which is not supported")
    reference, offset, shape, strides = record.args[:4]
    _, storage_type, key = reference.args[0][:3]
    if short_name(storage_type) not in _TYPES:
        raise FileError(f"{name} is kept in a {short_name(storage_type)}, which is not supported")
    order = f"{folder}byteorder"
    is_big_endian = order in archive.names and archive.read(order) == b"big"
    dtype = np.dtype("<>"[is_big_endian] + _TYPES[short_name(storage_type)])
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise FileError(f"{name} expands to more than {MAX_BYTES:,} bytes")
    storage = np.frombuffer(archive.read(f"{folder}data/{key}"), dtype)
    # Indexing checks every position, as a view with the file's strides would not.
    steps = zip(np.indices(shape, sparse=True), strides, strict=True)
    return np.asarray(storage[offset + sum(index * stride for index, stride in steps)])

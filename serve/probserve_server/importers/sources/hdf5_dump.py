"""The program that `hdf5.py` runs, with a limit in seconds and one in bytes as its arguments.

It reads an HDF5 file from standard input, and writes a line of JSON and then each array as `.npy`.
It imports nothing of ours, so that it starts quickly.
"""

import faulthandler
import io
import json
import sys
from typing import Any

import h5py
import numpy as np

_SPARE_BYTES = 512 << 20


def main(seconds: float, max_bytes: int) -> None:
    content = sys.stdin.buffer.read()
    # This timer fires inside C code too, and even if the parent has been killed.
    faulthandler.dump_traceback_later(seconds, exit=True)
    if sys.platform == "linux":
        _limit_memory(_SPARE_BYTES + 4 * len(content))
    output = io.BytesIO()
    with h5py.File(io.BytesIO(content)) as file:
        nodes = {"": file}
        file.visititems(nodes.__setitem__)  # It follows no link to another file.
        datasets = {f"/{path}": n for path, n in nodes.items() if isinstance(n, h5py.Dataset)}
        if refusal := _refusal(datasets, max_bytes):
            print(json.dumps({"refusal": refusal}))
            return
        groups = {f"/{path}": _text(n) for path, n in nodes.items() if isinstance(n, h5py.Group)}
        arrays = [path for path, dataset in datasets.items() if not dataset.dtype.hasobject]
        output.write(json.dumps({"groups": groups, "arrays": arrays}).encode() + b"\n")
        for path in arrays:
            np.save(output, datasets[path][()], allow_pickle=False)
    sys.stdout.buffer.write(output.getbuffer())


def _limit_memory(size: int) -> None:
    """Some of the library's endless loops allocate a gigabyte a second."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > size:
        resource.setrlimit(resource.RLIMIT_DATA, (size, hard))


def _refusal(datasets: dict[str, Any], max_bytes: int) -> str | None:
    for path, dataset in datasets.items():
        if dataset.external or dataset.is_virtual:
            return f"{path!r} is stored in another file, which is not supported"
        if dataset.dtype.kind == "f" and not _is_whole(dataset):
            return f"its HDF5 data is damaged: {path!r} has no values, or none of a standard type"
    if sum(dataset.nbytes for dataset in datasets.values()) > max_bytes:
        return f"its HDF5 data expands to more than {max_bytes:,} bytes, so it may be damaged"
    return None


def _is_whole(dataset: Any) -> bool:
    """The library would give zeros for values that are lost, and convert any layout of bits."""
    is_stored = dataset.id.get_storage_size() or not dataset.size
    return bool(is_stored and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype))


def _text(group: Any) -> dict[str, Any]:
    arrays = {name: np.asarray(value) for name, value in group.attrs.items()}
    return {
        name: np.vectorize(_decoded, [object])(array).tolist()
        for name, array in arrays.items()
        if array.dtype.kind in "OSU" or not array.size  # An empty list is stored as floats.
    }


def _decoded(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))

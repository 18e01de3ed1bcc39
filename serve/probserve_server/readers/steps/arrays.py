"""Steps in NumPy's files: `.npy` for one field, and `.npz` for several by name."""

import zipfile
from typing import BinaryIO

import numpy as np

from probserve_server.errors import FileError
from probserve_server.readers.arrays import NUMPY_ERRORS, map_npy
from probserve_server.readers.files import starts_with
from probserve_server.readers.kept import Kept
from probserve_server.readers.steps.fields import Steps, Wanted, whole


def array_steps(file: BinaryIO, name: str, wanted: Wanted, kept: Kept | None) -> Steps | None:
    """None if it is another kind of file, or an array of flat rows, which is a table."""
    if starts_with(file, b"\x93NUMPY") and wanted.lone and wanted.lone.row.shape:
        return whole({wanted.lone: map_npy(file, name)}, name)
    return _npz_steps(file, name, wanted, kept) if _is_npz(file) else None


def _is_npz(file: BinaryIO) -> bool:
    if not starts_with(file, b"PK\x03\x04"):
        return False
    members = zipfile.ZipFile(file).namelist()
    file.seek(0)
    return all(member.endswith(".npy") for member in members)


def _npz_steps(file: BinaryIO, name: str, wanted: Wanted, kept: Kept | None) -> Steps:
    try:
        with np.load(file, allow_pickle=False) as archive:
            if wanted.lone and archive.files == ["arr_0"]:  # NumPy's name for one that has none.
                keys = {wanted.lone: "arr_0"}
            else:
                keys = wanted.require({key: key for key in archive.files}, name)
            arrays = {field: np.asarray(archive[key]) for field, key in keys.items()}
            steps = whole(arrays, name)
            if kept:
                kept.add_columns(archive, len(steps.lines), name)
    except NUMPY_ERRORS as error:
        raise FileError(f"{name} is not a readable .npz of plain arrays: {error}") from None
    return steps

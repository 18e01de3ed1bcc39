"""Feature tables, from a table file, an `.npz` or a VarFeeder folder."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from probserve_server.bundle import manifest
from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers import varfeeder
from probserve_server.models.calls import Array
from probserve_server.models.table import storage
from probserve_server.models.table.spec import STRING, VALUES, TableSpec
from probserve_server.readers import cells as arrow
from probserve_server.readers.arrays import is_zip, read_npz
from probserve_server.readers.columns import Choice, Column, read_columns
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import places_of

_log = logging.getLogger(__name__)

Arrays = dict[str, Array]


def import_table(
    source: Path,
    key: str | None,
    choice: Choice,
    stacks: dict[str, list[str]],
    options: ReadOptions,
) -> Draft:
    """Each of `stacks` is a new array, [rows, columns], that takes the place of its columns."""
    keys = [key] if key else []
    choice = replace(choice, keys=keys, columns=choice.columns and [*choice.columns, *keys])
    format_name, arrays, values = _read(source, choice, options)
    arrays = {name: _storable(f"{source}: {name}", array) for name, array in arrays.items()}
    if key is not None:
        (key,) = _as_spelled([key], arrays, source)
    arrays = _with_stacks(arrays, stacks, key, source)
    described = [
        {"name": name, "dtype": STRING if a.dtype == object else a.dtype.name, "shape": a.shape}
        for name, a in arrays.items()
    ]
    spec = manifest.parse(TableSpec, {"arrays": described, "key": key}, str(source))
    if key is not None:
        _check_key(f"{source}: the key {key!r}", arrays[key])
    tensors: Arrays = {}
    for index, array in enumerate(arrays.values()):
        tensors |= storage.store(index, array)
    values |= {name: array.item() for name, array in arrays.items() if not array.ndim}
    assets = {VALUES: json.dumps(values, default=str).encode()}
    origin = Provenance(source=source_name(source), format=format_name)
    return Draft("table", spec, origin, tensors, assets)


def _read(source: Path, choice: Choice, options: ReadOptions) -> tuple[str, Arrays, dict[str, Any]]:
    """The format's name, the arrays and the plain values."""
    if varfeeder.is_varfeeder(source):
        arrays, values = varfeeder.read_varfeeder(source)
        return "varfeeder", _chosen(arrays, choice, options, source), values
    if source.is_file() and is_zip(source) and (arrays := read_npz(source)):
        return "npz", _chosen(arrays, choice, options, source), {}
    with open_sheet(source, options) as sheet:
        columns = read_columns(sheet, choice)
    keys = places_of(choice.keys, sheet.names, sheet.name)
    arrays = {c.name: _from_arrow(c, sheet.name, c.place in keys) for c in columns}
    return "table", arrays, dict(sheet.values)


def _chosen(arrays: Arrays, choice: Choice, options: ReadOptions, source: Path) -> Arrays:
    if choice.text or options != ReadOptions():
        raise FileError(f"--text, --header and the like are for tables; {source} has typed arrays")
    wanted, ignored = (_as_spelled(n, arrays, source) for n in (choice.columns, choice.ignore))
    return {name: arrays[name] for name in wanted or arrays if name not in ignored}


def _as_spelled(wanted: Sequence[str], arrays: Arrays, source: Path) -> list[str]:
    names = list(arrays)
    return [names[place] for place in places_of(wanted, names, str(source))]


def _from_arrow(column: Column, source: str, is_key: bool) -> Array:
    """A gap is NaN, NaT or empty text, so whole numbers and flags with gaps become float64."""
    cells, shape = column.cells, [len(column.cells)]
    what = f"{source}: column {column.name!r}"
    while isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        lengths = cells.value_lengths().unique().to_pylist()
        if len(lengths) != 1 or None in lengths:
            raise FileError(f"{what} has lists of several lengths; leave it out with --ignore")
        cells, shape = cells.flatten(), [*shape, lengths[0]]
    if getattr(cells.type, "tz", None) and not is_key:
        cells = cells.cast(pa.string())  # NumPy's times have no zone.
    if arrow.is_text(cells) or pa.types.is_binary(cells.type):
        cells = cells.fill_null("")
    elif pa.types.is_nested(cells.type):
        raise FileError(f"{what} is {cells.type}, which no model takes; leave it out with --ignore")
    elif pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64())
    elif cells.null_count and not (
        pa.types.is_floating(cells.type) or pa.types.is_temporal(cells.type)
    ):
        try:
            cells = cells.cast(pa.float64())
        except pa.ArrowException:
            raise FileError(f"{what} has gaps, and numbers too large for a float64") from None
    return np.asarray(cells.to_numpy(zero_copy_only=False)).reshape(shape)


def _storable(what: str, array: Array) -> Array:
    """Numbers and dates in this machine's byte order, or text as `str` objects."""
    if array.dtype.kind in "fiubM":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    cells = array.ravel().tolist()
    if array.dtype.kind == "m" or not all(isinstance(cell, str | bytes) for cell in cells):
        raise FileError(f"{what} is {array.dtype}; expected numbers, dates or text")
    try:
        texts = [(c if isinstance(c, bytes) else c.encode()).decode() for c in cells]
    except UnicodeError:
        raise FileError(f"{what} holds text that is not UTF-8") from None
    return np.array(texts, object).reshape(array.shape)


def _with_stacks(
    arrays: Arrays, stacks: dict[str, list[str]], key: str | None, source: Path
) -> Arrays:
    stacked, used = {}, set()
    for name, members in stacks.items():
        members = _as_spelled(members, arrays, source)
        parts = [arrays[member] for member in members]
        for member, part in zip(members, parts, strict=True):
            if part.dtype.kind not in "fiub" or part.shape != parts[0].shape[:1]:
                raise FileError(
                    f"--array {name}: {member!r} is no column of numbers like the first"
                )
        stacked[name] = np.stack(parts, axis=1)
        used |= set(members) - {key}
    kept = {name: array for name, array in arrays.items() if name not in used}
    if taken := kept.keys() & stacked.keys():
        raise FileError(f"--array: {source} already has an array {taken.pop()!r}")
    return kept | stacked


def _check_key(what: str, cells: Array) -> None:
    keys = cells.tolist()
    for gap in {"", None}.intersection(keys):
        _log.warning("%s is empty in row %d of the data", what, keys.index(gap) + 1)
    value, count = Counter(keys).most_common(1)[0] if keys else ("", 0)
    if count > 1:
        first = keys.index(value)
        raise FileError(
            f"{what} is {str(value)!r} in rows {first + 1} and {keys.index(value, first + 1) + 1} "
            "of the data; each row needs a key of its own"
        )

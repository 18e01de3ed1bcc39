"""Tables that store their types: Parquet, Feather, `.npy`, and columns already in memory."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from probserve_server.errors import FileError
from probserve_server.readers.arrays import map_npy
from probserve_server.readers.sheet import Chunk, Sheet, chunk_rows

Batches = Callable[[list[int]], Iterable[pa.RecordBatch]]
"""Gives the columns at these places of a schema."""


def frame_sheet(table: pa.Table, name: str) -> Sheet:
    return _sheet(name, table.schema, lambda places: table.select(places).to_batches())


def parquet_sheet(file: BinaryIO, name: str) -> Sheet:
    with _reading(name):
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema = parquet.schema_arrow

    def batches(places: list[int]) -> Iterator[pa.RecordBatch]:
        wanted = [schema.names[place] for place in places]
        return (
            b.select(wanted) for b in parquet.iter_batches(chunk_rows(len(wanted)), None, wanted)
        )

    return _sheet(name, schema, batches)


def feather_sheet(file: BinaryIO, name: str) -> Sheet:
    with _reading(name):
        reader = pa.ipc.open_file(file)
    numbers = range(reader.num_record_batches)
    return _sheet(name, reader.schema, lambda p: (reader.get_batch(n).select(p) for n in numbers))


def folder_sheet(folder: Path) -> Sheet:
    """Parquet files in the order of their numbers. Folders such as `year=2024` become columns."""
    from pyarrow import dataset  # It is slow to import, and seldom needed.

    if (folder / "_delta_log").exists():
        raise FileError(f"{folder} is a Delta table, which keeps deleted rows; save it as Parquet")
    with _reading(name := str(folder)):
        paths = dataset.dataset(name, format="parquet").files
        if not paths:
            raise FileError(f"{name} is a folder with no Parquet files")
        keys = _partition_keys([Path(path).parent.relative_to(folder) for path in paths])
        partitioning = dataset.partitioning(keys, flavor="hive")
        found = dataset.dataset(name, format="parquet", partitioning=partitioning)
        parts = sorted(found.get_fragments(), key=lambda part: _in_natural_order(part.path))
        own = [{*filter(_is_users, part.physical_schema.names)} for part in parts]
        for part, columns in zip(parts, own, strict=True):
            if columns != own[0]:
                raise FileError(f"{part.path} has other columns than {parts[0].path}")
        # A part in which a column is all gaps may give it no type, or a narrower one.
        schemas = [*(part.physical_schema for part in parts), keys]
        schema = pa.unify_schemas(schemas, promote_options="permissive")

    def batches(places: list[int]) -> Iterator[pa.RecordBatch]:
        wanted = [schema.names[place] for place in places]
        for part in parts:
            size = chunk_rows(len(wanted))
            yield from part.to_batches(schema, wanted, batch_size=size, batch_readahead=1)

    return _sheet(name, schema, batches)


def npy_sheet(file: BinaryIO, name: str, width: int) -> Sheet:
    array = map_npy(file, name)
    if array.ndim == 1:
        array = array[:, None] if width <= 1 else array[None]
    if array.dtype.kind not in "fiub" or array.ndim != 2 or not array.shape[1]:
        raise FileError(
            f"{name} holds {array.dtype} {list(array.shape)}; "
            f"expected numbers, [rows, {width or 'columns'}]"
        )
    native = array.dtype.newbyteorder("=") if array.itemsize <= 8 else np.float64  # Arrow's widest.

    def read(places: list[int]) -> Iterator[Chunk]:
        for start in range(0, len(array), size := chunk_rows(array.shape[1])):
            block = array[start : start + size].astype(native)
            yield Chunk(np.arange(len(block)) + start + 1, [pa.array(block[:, p]) for p in places])

    return Sheet(name, [""] * array.shape[1], read, is_typed=True)


def _sheet(name: str, schema: pa.Schema, batches: Batches) -> Sheet:
    with _reading(name):
        kept = [p for p, n in enumerate(schema.names) if _is_users(n)]
        notes = {k.decode(): v.decode(errors="replace") for k, v in (schema.metadata or {}).items()}

    def read(places: list[int]) -> Iterator[Chunk]:
        done = 0
        with _reading(name):
            for batch in filter(len, batches([kept[place] for place in places])):
                batch.validate(full=True)
                columns = [getattr(c, "dictionary_decode", lambda c=c: c)() for c in batch.columns]
                yield Chunk(np.arange(len(batch)) + done + 1, columns)
                done += len(batch)

    values = {key: value for key, value in notes.items() if key != "pandas"}
    headings = [schema.names[place] for place in kept]
    coded = {p for p, place in enumerate(kept) if pa.types.is_dictionary(schema.types[place])}
    return Sheet(name, headings, read, is_typed=True, values=values, categories=coded)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
        raise FileError(f"{name} is not readable as Parquet or Feather: {error}") from None


def _is_users(column: str) -> bool:
    """pandas saves a filtered frame's row numbers as a column that the user never made."""
    return not column.startswith("__index_level_")


def _partition_keys(folders: list[Path]) -> pa.Schema:
    """Arrow's own guess would drop the zero of `zip=02134`, and take `rate=0.5` for text."""
    values = defaultdict(set)
    for key, mark, value in (part.partition("=") for folder in folders for part in folder.parts):
        if mark and value != "__HIVE_DEFAULT_PARTITION__":
            values[unquote(key)].add(value)
    whole = "0|-?[1-9][0-9]{0,17}"
    patterns = {"int64": whole, "float64": rf"{whole}|-?[0-9]+\.[0-9]+", "string": ".*"}
    return pa.schema(
        (key, next(kind for kind, p in patterns.items() if all(re.fullmatch(p, v) for v in found)))
        for key, found in values.items()
    )


def _in_natural_order(path: str) -> list[str]:
    return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", path)]

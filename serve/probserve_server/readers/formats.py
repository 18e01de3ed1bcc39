"""The one way to open a table. Its format is told by its content."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from probserve_server.models.base import ColumnShape
from probserve_server.readers import typed
from probserve_server.readers.delimited import delimited_sheet
from probserve_server.readers.files import display_name, open_binary, starts_with
from probserve_server.readers.json_tables import is_json, json_sheet
from probserve_server.readers.kept import Kept
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Sheet
from probserve_server.readers.text import Text
from probserve_server.readers.workbooks import workbook_sheet

_NPY, _FEATHER = b"\x93NUMPY", b"ARROW1\0\0"
_PARQUET = (b"PAR1\x15", b"PAR1\x26", b"PAR1\x19")
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_sheet(
    path: Path, options: ReadOptions, model: Sequence[ColumnShape] = (), kept: Kept | None = None
) -> Iterator[Sheet]:
    """`model` is the columns that the table should have, if they are known."""
    if path.is_dir():
        yield finished(typed.folder_sheet(path), options, kept)
        return
    with open_binary(path) as file:
        if is_binary(file):
            sheet = binary_sheet(file, display_name(path), options, model)
        else:
            sheet = text_sheet(Text(file, display_name(path), options.encoding), options, model)
        yield finished(sheet, options, kept)


def finished(sheet: Sheet, options: ReadOptions, kept: Kept | None) -> Sheet:
    """`kept` sees its cells before any is taken for a gap."""
    return (kept.of_sheet(sheet) if kept else sheet).with_missing(options.missing)


def is_binary(file: BinaryIO) -> bool:
    return starts_with(file, _NPY, *_PARQUET, _FEATHER, *_WORKBOOK)


def binary_sheet(
    file: BinaryIO, name: str, options: ReadOptions, model: Sequence[ColumnShape]
) -> Sheet:
    if starts_with(file, _NPY):
        return typed.npy_sheet(file, name, len(model))
    if starts_with(file, *_PARQUET):
        return typed.parquet_sheet(file, name)
    if starts_with(file, _FEATHER):
        return typed.feather_sheet(file, name)
    return workbook_sheet(file, name, options, model)


def text_sheet(text: Text, options: ReadOptions, model: Sequence[ColumnShape]) -> Sheet:
    return (json_sheet if is_json(text) else delimited_sheet)(text, options, model)

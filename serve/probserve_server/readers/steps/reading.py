"""The one way to open a file of steps. Its format is told by its content."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from probserve_server.readers import formats
from probserve_server.readers.files import display_name, open_binary
from probserve_server.readers.json_tables import is_json
from probserve_server.readers.kept import Kept
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.steps import tables
from probserve_server.readers.steps.arrays import array_steps
from probserve_server.readers.steps.fields import Steps, Wanted
from probserve_server.readers.steps.records import json_steps
from probserve_server.readers.text import Text


def read_steps(
    path: Path, wanted: Wanted, options: ReadOptions, kept: Kept | None = None
) -> Iterator[Steps]:
    """At least one block, and none is empty."""
    if path.is_dir():
        tables.refuse_images(wanted, str(path))
        with formats.open_sheet(path, options, kept=kept) as sheet:
            yield from tables.table_steps(sheet, wanted)
        return
    with open_binary(path) as file:
        yield from _read(file, display_name(path), wanted, options, kept)


def _read(
    file: BinaryIO, name: str, wanted: Wanted, options: ReadOptions, kept: Kept | None
) -> Iterator[Steps]:
    if (arrays := array_steps(file, name, wanted, kept)) is not None:
        return iter([arrays])
    text = None if formats.is_binary(file) else Text(file, name, options.encoding)
    if text and is_json(text) and (records := json_steps(text, wanted, kept)) is not None:
        return records
    tables.refuse_images(wanted, name)
    model = tables.table_columns(wanted.required, named=bool(wanted.keys))
    if text:
        sheet = formats.text_sheet(text, options, model)
    else:
        sheet = formats.binary_sheet(file, name, options, model)
    return tables.table_steps(formats.finished(sheet, options, kept), wanted)

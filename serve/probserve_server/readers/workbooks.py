"""A sheet of an Excel or OpenDocument workbook, as the text that a CSV of it would hold."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers import sheet, spellings
from probserve_server.readers.header import find_header
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Chunk, Row, Sheet

_log = logging.getLogger(__name__)


def workbook_sheet(
    file: BinaryIO, name: str, options: ReadOptions, model: Sequence[ColumnShape]
) -> Sheet:
    try:
        page = _choose(CalamineWorkbook.from_filelike(file), name, options.sheet)
        values, first = page.to_python(), (page.start or (0,))[0] + 1
    except (FileError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in Rust is no Exception.
        expected = "expected a workbook, or a zip of one table"
        raise FileError(f"{name} cannot be read ({error}); {expected}") from None

    def rows(start: int = 0) -> Iterator[Row]:
        return ((n, [*map(_text, cells)]) for n, cells in enumerate(values, first) if n >= start)

    def read(places: list[int]) -> Iterator[Chunk]:
        chunks = sheet.chunks_of(rows(start), len(headings), f"{name}: row")
        return sheet.select(sheet.without_empty_rows(chunks, name, "row"), places)

    headings, start = find_header(rows(), name, "row", options.header, model)
    return Sheet(name, headings, read, missing=spellings.MISSING)


def _choose(book: CalamineWorkbook, name: str, title: str | None) -> CalamineSheet:
    """The one that was asked for, or the only one with content, or the only one with numbers."""
    if title:
        if title not in book.sheet_names:
            raise FileError(f"{name} has no sheet {title!r}; it has {', '.join(book.sheet_names)}")
        return book.get_sheet_by_name(title)
    shown = (m.name for m in book.sheets_metadata if m.visible == SheetVisibleEnum.Visible)
    pages = [page for page in map(book.get_sheet_by_name, shown) if page.height]
    if len(pages) < 2:
        return pages[0] if pages else book.get_sheet_by_index(0)
    titles = ", ".join(page.name for page in pages)
    tables = [
        p for p in pages if {int, float} & {type(c) for r in p.to_python(nrows=99) for c in r}
    ]
    if len(tables) != 1:
        raise FileError(f"{name} has the sheets {titles}; choose one with --sheet")
    _log.warning("%s: of %s, only %s has numbers, so it is read", name, titles, tables[0].name)
    return tables[0]


def _text(cell: Any) -> str:
    """A workbook keeps whole numbers as floats."""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()

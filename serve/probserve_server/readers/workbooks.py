"""A sheet of an Excel or OpenDocument workbook, as the text that a CSV of it would hold."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers import sheet, spellings
from probserve_server.readers.header import find_header
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Chunk, Row, Sheet


def workbook_sheet(
    file: BinaryIO, name: str, options: ReadOptions, model: Sequence[ColumnShape]
) -> Sheet:
    try:
        book = CalamineWorkbook.from_filelike(file)
        shown = [m.name for m in book.sheets_metadata if m.visible == SheetVisibleEnum.Visible]
        pages = map(book.get_sheet_by_name, [options.sheet] if options.sheet else shown)
        filled = [page for page in pages if page.height]
        values = filled[0].to_python() if len(filled) == 1 else []
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic in Rust is no Exception.
        expected = "expected a workbook, or a zip of one table"
        raise FileError(f"{name} cannot be read ({error}); {expected}") from None
    if len(filled) > 1:
        titles = ", ".join(page.name for page in filled)
        raise FileError(f"{name} has the sheets {titles}; choose one with --sheet")

    def rows(start: int = 0) -> Iterator[Row]:
        numbered = enumerate(values, (filled[0].start or (0,))[0] + 1 if filled else 1)
        return ((n, [_text(cell) for cell in cells]) for n, cells in numbered if n >= start)

    def read(places: list[int]) -> Iterator[Chunk]:
        chunks = sheet.chunks_of(rows(start), len(headings), f"{name}: row")
        return sheet.select(sheet.without_empty_rows(chunks, name, "row"), places)

    headings, start = find_header(rows(), name, "row", options.header, model)
    return Sheet(name, headings, read, missing=spellings.MISSING)


def _text(cell: Any) -> str:
    """A workbook keeps whole numbers as floats."""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()

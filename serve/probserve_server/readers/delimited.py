"""Delimited text. Arrow splits each block of lines, and Python's `csv` any that Arrow cannot.

Arrow knows no line numbers, padded quotes or comments, so a block is taken from it only if every
line came out as one row of the right length.
"""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers import sheet, spellings
from probserve_server.readers.cells import Cells, is_text, without
from probserve_server.readers.header import find_header
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.separators import find_separator, unpadded
from probserve_server.readers.sheet import Chunk, Row, Sheet
from probserve_server.readers.text import Text

BLOCK_CHARACTERS = 1 << 22
csv.field_size_limit(1 << 24)


_Block = tuple[range, bytes]
"""Line numbers, and those lines in UTF-8 with a blank one after them."""


class _Dialect(NamedTuple):
    separator: str
    width: int
    reals: dict[int, str]
    """As `Sheet.reals`."""
    gaps: list[str]


def delimited_sheet(text: Text, options: ReadOptions, model: Sequence[ColumnShape]) -> Sheet:
    text.rewind()
    head = text.read(1 << 18).split("\n")[:1000]
    hint = re.fullmatch("sep=([!#-~\t])", head[0])  # Excel's own.
    separator = options.separator or (hint[1] if hint else find_separator(head, len(model)))
    lines = itertools.islice(text.lines(), bool(hint), None)
    rows = _split(lines, 1 + bool(hint), separator, text.name)
    is_printed = separator == " " or all(line.startswith('"') for line in head[1:3] if line)
    headings, start = find_header(rows, text.name, "line", options.header, model, is_printed)

    reals: dict[int, str] = {}
    gaps = ["", *(spellings.MISSING if options.missing is None else options.missing)]
    dialect = _Dialect(separator, len(headings), reals, gaps)

    def read(places: list[int]) -> Iterator[Chunk]:
        chunks = _chunks(text, dialect, start)
        return sheet.select(sheet.without_empty_rows(chunks, text.name, "line"), places)

    return Sheet(text.name, headings, read, "line", missing=spellings.MISSING, reals=reals)


def _chunks(text: Text, dialect: _Dialect, start: int) -> Iterator[Chunk]:
    blocks, width = _blocks(text, start), dialect.width
    for lines, data in blocks:
        columns = _split_by_arrow(data, len(lines), dialect)
        if dialect.reals and not (columns and _is_plain(columns)):
            columns = _split_by_arrow(data, len(lines), dialect._replace(reals={}))
        if columns:
            yield Chunk(np.arange(lines.start, lines.stop), columns)
            continue
        rows = _split_blocks(itertools.chain([(lines, data)], blocks), lines.start, dialect, text)
        filled = ((n, [""] * width if _is_void(cells, dialect) else cells) for n, cells in rows)
        yield from sheet.chunks_of(filled, width, f"{text.name}: line")


def _blocks(text: Text, line: int) -> Iterator[_Block]:
    """From `line` on. Another thread reads each while the one before it is split."""

    def read(size: int) -> tuple[int, bytes]:
        data = (text.read(size) + "\n").encode()
        return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) - 1, data

    text.rewind()
    for _ in range(line - 1):
        text.read()
    # The first block is small, since it comes as text: it shows which columns are numbers.
    count, data = read(BLOCK_CHARACTERS // 32)
    with ThreadPoolExecutor(1) as reader:
        while count:
            ahead = reader.submit(read, BLOCK_CHARACTERS)
            if data.endswith(b"\n\n\n") and not ahead.result()[0]:  # Blank lines at the end.
                data = data.rstrip(b"\n") + b"\n\n"
                count = data.count(b"\n") - 1
            yield range(line, line := line + count), data
            count, data = ahead.result()


def _split_blocks(
    blocks: Iterator[_Block], line: int, dialect: _Dialect, text: Text
) -> Iterator[Row]:
    """Until a row ends with a block. A quoted cell may run on into the next."""
    waiting: deque[str] = deque()

    def lines() -> Iterator[str]:
        for _, data in blocks:
            waiting.extend(data[:-2].decode().split("\n"))
            while waiting:
                yield waiting.popleft()

    for row in _split(lines(), line, dialect.separator, text.name):
        yield row
        if not waiting:
            return


def _is_void(cells: list[str], dialect: _Dialect) -> bool:
    """Whether the line is empty or a comment."""
    is_no_row = len(cells) != dialect.width or dialect.separator == " "
    return not any(cells) or (is_no_row and bool(re.match("#( |$)", cells[0])))


def _is_plain(columns: list[Cells]) -> bool:
    """Otherwise the text is needed: to tell `NA,NA` from an empty row, or to quote an infinity."""
    reals = (cells for cells in columns if not is_text(cells))
    return sheet.filled_rows(columns) is None and not any(
        pc.any(pc.is_inf(c)).as_py() for c in reals
    )


def _split_by_arrow(data: bytes, lines: int, dialect: _Dialect) -> list[Cells] | None:
    """The blank line at the end comes out as a row unless a quote is still open."""
    separator, width, reals, gaps = dialect
    # A run of spaces is one separator, which Arrow would take for several.
    if separator == " " and (
        data.startswith((b" ", b"#"))
        or any(r in data for r in (b"\t", b"  ", b"\n ", b" \n", b"\n#"))
    ):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                autogenerate_column_names=True, block_size=BLOCK_CHARACTERS // 8 + 16
            ),
            # A line break in a cell costs a row, or makes Arrow fail, so it need not look for one.
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={f"f{p}": "float64" if p in reals else "string" for p in range(width)},
                decimal_point=next(iter(reals.values()), "."),
                null_values=gaps,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = table[:lines].columns
    if len(table) != lines + 1 or len(columns) < width:
        return None
    if any(cells.type != pa.null() for cells in columns[width:]):
        return None
    for place, cells in enumerate(columns[:width]):
        if is_text(cells) and any(map(_has_padding, cells.chunks)):
            columns[place] = without(pc.utf8_trim_whitespace(cells), [""])
            if b'"' in data and pc.any(pc.starts_with(columns[place], '"')).as_py():
                return None
    return columns[:width]  # type: ignore[no-any-return]


def _has_padding(cells: Cells) -> bool:
    """Whether any cell is empty, or may start or end with a space. Trimming is far slower."""
    _, offsets, content = cells.buffers()
    edges = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
    starts, stops = edges[:-1], edges[1:]
    if not len(cells) or (starts == stops).any():
        return bool(len(cells))
    codes = np.frombuffer(content, np.int8)  # So every byte of every kind of space is at most 32.
    return bool(
        codes.min() <= 32 and min(codes.take(starts).min(), codes.take(stops - 1).min()) <= 32
    )


def _split(lines: Iterable[str], number: int, separator: str, name: str) -> Iterator[Row]:
    """`number` is that of the first line. A line is taken only when a row needs it."""
    record: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            record.append(unpadded(line, separator) + "\n")
            yield record[-1]

    reader = csv.reader(recorded(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # A stray quote would swallow the rows after it.
            if len(record) > 1 or (cells and cells[-1].endswith("\n")):
                tight = (re.sub(f'" +(?={re.escape(separator)})', '"', line) for line in record)
                next(csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True))
            yield number, [cell.strip() for cell in cells]
            number += len(record)
            record.clear()
    except csv.Error as error:
        cause = "a quote opens and is not closed" if '"' in record[0] else error
        raise FileError(f"{name}: line {number}: {cause}") from None

"""Tables in JSON: a row a line, or one document. A string is never a missing cell."""

import functools
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from probserve_server.errors import FileError
from probserve_server.models import names
from probserve_server.models.base import ColumnShape
from probserve_server.readers import sheet
from probserve_server.readers.header import find_header
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.sheet import Chunk, Row, Sheet
from probserve_server.readers.text import Text, parse_json

_log = logging.getLogger(__name__)
_START = re.compile(
    r'^[ \t]*\{\s*"(?!"|.*\}\t+\S)'  # An object, unless it is one cell of a CSV or a TSV.
    r'|\A\s*\[\s*([\]"\[{]|(null|NaN|true|false|[-+.eE\d]+)\s*[\],])',
    re.MULTILINE,
)

Records = Callable[[], Iterator[tuple[int, Any]]]
"""Gives each row's number and JSON value, from the start."""


def is_json(text: Text) -> bool:
    text.rewind()
    return _START.search("\n".join(text.read(1 << 12).split("\n")[:20])) is not None


def json_sheet(text: Text, options: ReadOptions, model: Sequence[ColumnShape]) -> Sheet:
    records, unit = _records(text, model)
    where = f"{text.name}: {unit}"
    if isinstance(first := next(records(), (0, None))[1], dict):
        keys = _keys(records(), where)

        def by_key(places: list[int]) -> Iterator[Chunk]:
            return sheet.chunks_of(_by_key(records(), keys, places, where), len(places), where)

        return Sheet(text.name, keys, by_key, unit)
    # A row of nulls is a row, which the search for a header would pass over.
    marked = ((n, [cell or "NA" for cell in cells]) for n, cells in _in_order(records(), where))
    has_text = isinstance(first, list) and any(isinstance(cell, str) for cell in first)
    header = options.header if has_text or isinstance(first, str) else bool(options.header)
    headings, start = find_header(marked, text.name, unit, header, model)

    def in_order(places: list[int]) -> Iterator[Chunk]:
        rows = (row for row in _in_order(records(), where) if row[0] >= start)
        return sheet.select(sheet.chunks_of(rows, len(headings), where), places)

    return Sheet(text.name, headings, in_order, unit)


def has_a_row_a_line(text: Text) -> bool:
    """Otherwise it is one document."""
    filled = (line for line in text.lines() if line.strip())
    return next(filled).rstrip().endswith(("}", "]")) and next(filled, "}").lstrip()[0] in "{["


def json_lines(text: Text) -> Iterator[tuple[int, Any]]:
    numbered = enumerate(text.lines(), 1)
    return ((n, parse_json(line, text.name, n)) for n, line in numbered if line.strip())


def _records(text: Text, model: Sequence[ColumnShape]) -> tuple[Records, str]:
    if has_a_row_a_line(text):
        return lambda: json_lines(text), "line"
    text.rewind()
    rows = _rows_of(parse_json(text.read(-1), text.name), model, text.name)
    return lambda: enumerate(rows, 1), "row"


def _rows_of(document: Any, model: Sequence[ColumnShape], name: str) -> list[Any]:
    """The rows of a list, or of an object whose form leaves no doubt."""
    if not isinstance(document, dict):
        is_flat = bool(document) and not any(isinstance(row, list | dict) for row in document)
        return [document] if is_flat and len(model) != 1 else list(document)
    parts = list(document.values())
    plain = [key for key, part in document.items() if not isinstance(part, list | dict)]
    lists = [key for key, part in document.items() if _are(dict, part)]
    if model and all(names.match([column.name for column in model], plain)):
        return [document]
    match document:
        case {"columns": list(keys), "data": list(rows)} if _are(list, rows):
            if {len(row) for row in rows} == {len(keys)}:
                return [dict(zip(map(_text, keys), row, strict=True)) for row in rows]
        case _ if len(lists) == 1:
            _log.info("%s: the rows are those under %r", name, lists[0])
            return list(document[lists[0]])
        case _ if all(map(str.isdecimal, document)):  # A series, or a frame by rows or by columns.
            pass
        case _ if plain:
            return [document]
        case _ if _are(list, parts):
            if len({len(part) for part in parts}) == 1 and not any(_are(list, p) for p in parts):
                return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
        case _ if _are(dict, parts):
            index = dict.fromkeys(key for part in parts for key in part)
            if all(map(str.isdecimal, index)):
                return [{key: part.get(row) for key, part in document.items()} for row in index]
    raise FileError(
        f"{name} is one JSON object, whose rows cannot be told from its columns; "
        "save a list of records, as pandas' to_json(orient='records') does"
    )


def _are(kind: type, items: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(i, kind) for i in items)


def _keys(records: Iterator[tuple[int, Any]], where: str) -> list[str]:
    """Those of all rows. A key that an earlier row spelled otherwise is not a new one."""
    keys: list[str] = []
    seen: set[str] = set()
    folded: dict[Hashable, list[str]] = defaultdict(list)
    for number, record in records:
        if not isinstance(record, dict):
            raise FileError(f"{where} {number} is not an object, as the rows before it are")
        for key in [key for key in record if key not in seen]:
            seen.add(key)
            if all(twin in record for twin in folded[names.fold(key)]):
                folded[names.fold(key)].append(key)
                keys.append(key)
    if not keys:
        raise FileError(f"{where} 1 has no keys")
    return [_text(key) for key in keys]


def _by_key(
    records: Iterator[tuple[int, Any]], keys: list[str], wanted: list[int], where: str
) -> Iterator[Row]:
    @functools.lru_cache(1024)
    def places_in(own: tuple[str, ...]) -> list[list[int]]:
        found = names.match(keys, map(_text, own))
        return [found[index] for index in wanted]

    noted: set[int] = set()
    for number, record in records:
        cells, found = list(record.values()), places_in(tuple(record))
        for index, places in zip(wanted, found, strict=True):
            if len(places) > 1:
                raise FileError(f"{where} {number} has two keys for {keys[index]!r}")
            if index not in noted and (not places or isinstance(cells[places[0]], list | dict)):
                noted.add(index)
                odd = (
                    "is nested, so it is read as text" if places else "is absent, so it is missing"
                )
                _log.info("%s %d: %r %s", where, number, keys[index], odd)
        yield number, [_text(cells[places[0]]) if places else "" for places in found]


def _in_order(records: Iterator[tuple[int, Any]], where: str) -> Iterator[Row]:
    for number, record in records:
        if isinstance(record, dict):
            raise FileError(f"{where} {number} is an object, unlike the rows before it")
        yield number, [*map(_text, record if isinstance(record, list) else [record])]


def _text(cell: Any) -> str:
    if isinstance(cell, str):  # JSON allows a lone surrogate, which is no text at all.
        return cell.strip().encode(errors="replace").decode()
    if type(cell) in (int, float) and cell == cell:
        return repr(cell)
    return "" if cell is None or cell != cell else json.dumps(cell)

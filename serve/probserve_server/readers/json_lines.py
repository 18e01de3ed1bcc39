"""The rows of a JSON Lines file, as the cells that a delimited file would have."""

import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from probserve_server.errors import FileError
from probserve_server.readers.delimited import Row
from probserve_server.readers.header import plain
from probserve_server.readers.text import parse_json

_log = logging.getLogger(__name__)
_START = re.compile(r'^\s*\{\s*"|\A\s*\[\s*([-0-9"\[{]|null|NaN)', re.MULTILINE)


def is_json(first_lines: list[str]) -> bool:
    return _START.search("\n".join(first_lines[:20])) is not None


def json_rows(lines: Iterator[str], name: str) -> Iterator[Row]:
    """Each line is a list, or an object. The first object's keys are passed on as a header."""
    keys: list[str] = []
    warned = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        record = parse_json(line, f"{name}: line {number} (expected one row a line)")
        if isinstance(record, dict):
            found = {plain(key): cell for key, cell in record.items()}
            if not keys:
                keys = list(found)
                yield number, [_text(key) for key in record]
            if absent := [key for key in keys if key not in found]:
                raise FileError(
                    f"{name}: line {number} has no {absent[0]!r}; use null if it is missing"
                )
            if len(found) > len(keys) and not warned:
                warned, extra = True, next(key for key in found if key not in keys)
                _log.warning(
                    "%s: line %d: %r is not read; the first row lacks it", name, number, extra
                )
            record = [found[key] for key in keys]
        cells = record if isinstance(record, list) else [record]
        yield number, [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    # JSON allows a lone surrogate, which is no text at all.
    return cell.strip().encode(errors="replace").decode() if type(cell) is str else json.dumps(cell)

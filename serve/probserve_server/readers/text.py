"""Text in any usual encoding, with any line endings."""

import codecs
import io
import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from probserve_server.errors import FileError

STDIN = Path("-")

_log = logging.getLogger(__name__)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


@contextmanager
def open_binary(path: Path) -> Iterator[BinaryIO]:
    """The file, or standard input for `-`. A pipe is copied first, so that it can be read twice."""
    try:
        file = sys.stdin.buffer if path == STDIN else path.open("rb")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    with file:
        if file.seekable() and not file.tell():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def decode_lines(file: BinaryIO, name: str) -> Iterator[str]:
    """The lines of a file that is at its start, without their endings."""
    encoding = _encoding(file, name)
    file.seek(0)
    number = 0
    try:
        for number, line in enumerate(io.TextIOWrapper(file, encoding), 1):
            if "\0" in line:
                raise FileError(f"{name} is not a text file: line {number} holds a zero byte")
            # Files that were joined carry a byte-order mark in the middle.
            yield line.removesuffix("\n").lstrip("\ufeff")
    except UnicodeError:
        raise FileError(
            f"{name} is not {encoding} text after line {number}; save it as UTF-8"
        ) from None


def read_lines(path: Path) -> Iterator[str]:
    with open_binary(path) as file:
        yield from decode_lines(file, display_name(path))


def read_json(path: Path) -> Any:
    return parse_json("\n".join(read_lines(path)), display_name(path))


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{where} is not valid JSON: {error}") from None


def _encoding(file: BinaryIO, name: str) -> str:
    head = file.read(4096)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by its zero bytes, which all fall on one side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    file.seek(0)
    lines_that_prove_utf8, first_bad = 0, None
    for number, line in enumerate(file, 1):
        if not line.isascii():
            try:
                line.decode()
                lines_that_prove_utf8 += 1
            except UnicodeDecodeError:
                first_bad = first_bad or number
    if first_bad is None:
        return "utf-8"
    if lines_that_prove_utf8:
        raise FileError(f"{name}: line {first_bad} is not UTF-8, though other lines are")
    if 0 not in head:
        _log.warning("%s is not UTF-8 (line %d); reading it as Windows-1252", name, first_bad)
    return "cp1252"

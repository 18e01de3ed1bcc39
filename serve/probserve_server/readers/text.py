"""Text in any usual encoding, with any line endings."""

import io
import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import chardet

from probserve_server.errors import FileError
from probserve_server.readers.files import display_name, open_binary

_log = logging.getLogger(__name__)
_BLOCK = 1 << 16
# The fewer encodings it may choose from, the more often chardet is right on a small file.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "gb18030", "cp1251"),
)


class Text:
    r"""A file's whole lines, each ending in `\n` however it was saved."""

    def __init__(self, file: BinaryIO, name: str, encoding: str | None) -> None:
        self.name = name
        try:
            self._file = io.TextIOWrapper(file, encoding or _detect_encoding(file, name))
        except LookupError:
            raise FileError(f"encoding: got {encoding!r}; expected one such as cp1251") from None

    def rewind(self) -> None:
        self._file.seek(0)

    def read(self, size: int = 0) -> str:
        """`size` characters, and the rest of that line. Empty at the end."""
        try:
            block = self._file.read(size) + self._file.readline()
        except UnicodeError:
            raise self._refusal("\ufffd", f"is not {self._file.encoding} text") from None
        if "\0" in block:
            raise self._refusal("\0", "holds a zero byte, so it may not be text")
        if block and not block.endswith("\n"):
            block += "\n"
        # Files that were joined carry a byte-order mark in the middle.
        return block.replace("\ufeff", "")

    def lines(self) -> Iterator[str]:
        """From the start, without their endings."""
        self.rewind()
        while block := self.read(_BLOCK):
            yield from block[:-1].split("\n")

    def _refusal(self, character: str, cause: str) -> FileError:
        self.rewind()
        self._file.reconfigure(errors="replace")
        number = 1
        with suppress(UnicodeError):  # UTF-16 without a byte-order mark fails even so.
            number = next((n for n, line in enumerate(self._file, 1) if character in line), 1)
        return FileError(f"{self.name}: line {number} {cause}; --encoding can name another")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    with open_binary(path) as file:
        yield from Text(file, display_name(path), encoding).lines()


def read_json(path: Path) -> Any:
    return parse_json("\n".join(read_lines(path)), display_name(path))


def parse_json(source: str, name: str, line: int = 1) -> Any:
    """`source` starts at `line` of the file."""
    try:
        return json.loads(source)
    except json.JSONDecodeError as error:
        where = f"line {line + error.lineno - 1}, character {error.colno}"
        found = repr(source[error.pos :][:20]) if source[error.pos :].strip() else "nothing"
        raise FileError(f"{name}: {where} is not valid JSON: {error.msg}; got {found}") from None
    except (RecursionError, ValueError) as error:
        raise FileError(f"{name} is not valid JSON: {error}") from None


def _detect_encoding(file: BinaryIO, name: str) -> str:
    """From the first stretch of the file that is more than plain ASCII."""
    blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK), b"")
    telling = next((block for block in blocks if not block.isascii() or 0 in block), b"")
    if 0 not in telling:  # Lines of ASCII would drown the few that tell.
        telling = b"".join(line for line in telling.splitlines(True) if not line.isascii())
    # With no two Cyrillic letters together, chardet would still take the é of café for one.
    offered = _ENCODINGS if re.search(rb"[\xc0-\xff]{2}", telling) else _ENCODINGS[:-1]
    found = chardet.detect(telling, include_encodings=offered, compat_names=False)
    file.seek(0)
    if not (encoding := found["encoding"] or "utf-8").startswith("utf"):
        _log.warning("%s is not UTF-8, so it is read as %s; --encoding settles it", name, encoding)
    return encoding

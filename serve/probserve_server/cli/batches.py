"""A file's rows as calls to one version of a model, and a result's rows as printable columns."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import probserve
from probserve_server.errors import FileError
from probserve_server.models.base import ColumnShape
from probserve_server.readers.text import display_name, read_lines

Numbered = tuple[int, Any]
"""A line number, and that line's text or cells."""

_BATCH_ROWS = 2048
_BATCH_SIZE = 40_000  # Numbers or characters, well within a server's default limits.


def served_version(client: probserve.Client, model: str) -> tuple[str, probserve.VersionInfo]:
    """`name:3` for what `model` means now, so that one version answers a whole file."""
    info = client.model(model)
    version = info.serving(model)
    if not version.methods:
        raise FileError(f"{model} is a feature table; expected a model")
    return f"{info.name}:{version.version}", version


def read_rows(
    path: Path, *shapes: probserve.RowShape, is_given: bool = False, keep_blank: bool = False
) -> Iterator[Numbered]:
    """The file's rows, each with the columns of all `shapes` side by side."""
    if shapes[0].form == "text":
        lines = enumerate((line.strip() for line in read_lines(path)), 1)
        return ((number, line) for number, line in lines if line or keep_blank)
    # Arrow is imported only here, since a server has no use for the memory that it takes.
    from probserve_server.readers import rows

    columns = [
        ColumnShape(**vars(column)) if column else ColumnShape()
        for shape in shapes
        for column in shape.columns or [None] * shape.width
    ]
    return rows.read_rows(path, columns, partial=is_given)


@dataclass(frozen=True)
class Batch:
    source: str
    lines: list[int]
    rows: list[Any]
    given: "Batch | None" = None
    """Rows of another file that go with these: one each, or one for all."""

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Rewords a refusal of one of its rows in terms of the file."""
        try:
            yield
        except probserve.Error as error:
            match = re.search(r"\brow (\d+)", error.message)
            if match is None:
                raise
            blamed = self.given if self.given and error.message.startswith("given") else self
            line = blamed.lines[min(int(match[1]), len(blamed.lines) - 1)]
            message = error.message.replace(match[0], f"line {line}", 1)
            message = re.sub(r"column (\d+)", lambda m: f"column {int(m[1]) + 1}", message)
            raise FileError(f"{blamed.source}: {message}") from None


def in_batches(
    path: Path,
    rows: Iterable[Numbered],
    most_rows: int = _BATCH_ROWS,
    size_of: Callable[[Any], int] = len,
) -> Iterator[Batch]:
    batch, size = Batch(display_name(path), [], []), 0
    for line, row in rows:
        if batch.rows and (len(batch.rows) >= most_rows or size + size_of(row) > _BATCH_SIZE):
            yield batch
            batch, size = Batch(batch.source, [], []), 0
        batch.lines.append(line)
        batch.rows.append(row)
        size += size_of(row)
    if not batch.rows:
        raise FileError(f"{batch.source} has no rows")
    yield batch


def row_columns(stem: str, shape: probserve.RowShape, values: Any) -> dict[str, Any]:
    """Rows of `shape` as named columns, with categories as their labels or codes."""
    if isinstance(values, list) or values.ndim == 1:
        return {stem: values}
    columns: dict[str, Any] = {}
    for index, cells in enumerate(np.transpose(values)):
        column = shape.columns[index] if shape.columns else probserve.ColumnShape("", 0, ())
        if column.categories:
            names = column.labels or range(column.categories)
            cells = ["" if math.isnan(code) else names[int(code)] for code in cells]
        columns[column.name or f"{stem}_{index}"] = cells
    return columns

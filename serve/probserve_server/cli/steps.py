"""A policy's files, side by side, as the arguments of its calls."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

import probserve
from probserve._shapes import mask_width
from probserve_server.cli.batches import BATCH_ROWS, BATCH_SIZE, Batch
from probserve_server.cli.output import note
from probserve_server.errors import FileError
from probserve_server.models.base import RowShape
from probserve_server.models.calls import Array
from probserve_server.readers.files import STDIN, display_name
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.steps.fields import Field, Steps, Wanted

if TYPE_CHECKING:
    from probserve_server.readers.kept import Kept

_log = logging.getLogger(__name__)
_STARTS = Field("episode_start", RowShape("flags", 1))


@dataclass(frozen=True)
class StepFiles:
    """The first of `values` and `given` that is there leads, and the others pair with its rows."""

    values: Path | None
    given: Path | None
    """None if the observations are in the file of `values`."""
    mask: Path | None
    is_trajectory: bool
    kept: "Kept | None" = None
    """The columns to copy from the file that leads."""


def read_calls(
    version: probserve.VersionInfo,
    files: StepFiles,
    reading: ReadOptions,
    most_rows: int = BATCH_ROWS,
) -> Iterator[Batch]:
    """Batches whose `rows` are a call's arguments by name. With `episode_start`, all have it."""
    first, *rest = _sources(version, files)
    lead, others = _File(*first, reading, files.kept), [_File(*source, reading) for source in rest]
    rows = (version.values, version.given, *version.given.parts)
    width = sum(row.width // (8 if row.form == "image" else 1) for row in rows)
    size = max(1, min(most_rows, BATCH_SIZE // (width + version.state_width)))
    if version.state_width and not files.is_trajectory:
        _note_if_unordered([lead, *others])
    while (steps := lead.take(size)) is not None:
        batch = _batch([(lead, steps), *((other, other.pair(lead, steps)) for other in others)])
        if files.is_trajectory:
            batch.rows.setdefault("episode_start", np.zeros(len(batch.lines), bool))
        yield batch
    for other in others:
        other.finish(lead)


def one_by_one(batch: Batch) -> Iterator[Batch]:
    """Each step of a batch from `read_calls`."""
    for row in range(len(batch.lines)):
        origins = {name: _line(origin, row) for name, origin in batch.origins.items()}
        yield replace(_line(batch, row), rows=_row(batch.rows, row), origins=origins)


def _line(batch: Batch, row: int) -> Batch:
    return Batch(batch.source, [batch.lines[row]], None)


def _row(cells: Any, row: int) -> Any:
    if isinstance(cells, dict):
        return {name: _row(part, row) for name, part in cells.items()}
    return cells[row : row + 1]


class _File:
    """A file's steps, as many at a time as are asked for."""

    def __init__(
        self, path: Path, wanted: Wanted, reading: ReadOptions, kept: "Kept | None" = None
    ) -> None:
        # Arrow is imported only here, since a server has no use for the memory that it takes.
        from probserve_server.readers.steps.reading import read_steps

        self.name = display_name(path)
        self._blocks = read_steps(path, wanted, reading, kept)
        self._left = next(self._blocks)
        self._has_one_row = not self._has(2)
        self.fields = list(self._left.cells)
        for field in self.fields:
            if field in wanted.optional:
                _log.info("%s has %s, which is used", self.name, field.argument)

    def take(self, most: int) -> Steps | None:
        """None at its end."""
        if not self._has(1):
            return None
        lines, cells = self._left
        self._left = Steps(lines[most:], {field: rows[most:] for field, rows in cells.items()})
        return Steps(lines[:most], {field: rows[:most] for field, rows in cells.items()})

    def pair(self, lead: "_File", steps: Steps) -> Steps:
        """The rows that go with `steps`. Its only row goes with them all."""
        count, (lines, cells) = len(steps.lines), self._left
        if self._has_one_row:
            return Steps(lines.repeat(count), {f: x.repeat(count, 0) for f, x in cells.items()})
        if not self._has(count) or (own := self.take(count)) is None:
            line = steps.lines[len(self._left.lines)]
            raise FileError(f"{self.name} has no row for line {line} of {lead.name}")
        return own

    def finish(self, lead: "_File") -> None:
        if not self._has_one_row and self._has(1):
            line = self._left.lines[0]
            raise FileError(f"{self.name} has more rows than {lead.name}, from line {line}")

    def _has(self, count: int) -> bool:
        """Reads on until that many rows are left, or the file ends."""
        while len(self._left.lines) < count:
            if (block := next(self._blocks, None)) is None:
                return False
            lines, cells = self._left
            joined = {field: np.concatenate([x, block.cells[field]]) for field, x in cells.items()}
            self._left = Steps(np.concatenate([lines, block.lines]), joined)
        return True


def _sources(version: probserve.VersionInfo, files: StepFiles) -> list[tuple[Path, Wanted]]:
    if [files.values, files.given, files.mask].count(STDIN) > 1:
        raise click.UsageError("only one of the files can be standard input")
    given = [_field("given", row) for row in version.given.parts or [version.given]]
    values = [_field("values", version.values)]
    flags = mask_width(version.values)
    mask = [Field("mask", RowShape("flags", flags))] if flags else []
    optional = mask * (files.mask is None) + [_STARTS] * bool(version.state_width)
    sources = (
        (files.values, Wanted(values if files.given else given + values, optional)),
        (files.given, Wanted(given, optional)),
        (files.mask, Wanted(mask)),
    )
    return [(path, wanted) for path, wanted in sources if path is not None]


def _field(argument: str, row: probserve.RowShape) -> Field:
    return Field(argument, RowShape(row.form, row.width, shape=row.shape, name=row.name))


def _batch(parts: list[tuple[_File, Steps]]) -> Batch:
    """If two files have a field, the later one's counts."""
    arguments: dict[str, Any] = {}
    origins = {}
    for file, (lines, cells) in parts:
        origin = Batch(file.name, lines.tolist(), None)
        for field, rows in cells.items():
            origins[field.argument] = origin
            if field.row.name:
                arguments.setdefault(field.argument, {})[field.row.name] = rows
            else:
                arguments[field.argument] = _starts(rows, origin) if field is _STARTS else rows
    lead, steps = parts[0]
    return Batch(lead.name, steps.lines.tolist(), arguments, origins)


def _starts(rows: Array, origin: Batch) -> Array:
    flags = rows[:, 0]
    if not (is_flag := np.isin(flags, (0, 1))).all():
        where = f"{origin.source}: episode_start: line {origin.lines[is_flag.argmin()]}"
        raise FileError(f"{where} is {flags[is_flag.argmin()]:g}; expected true or false (1 or 0)")
    return flags.astype(bool)


def _note_if_unordered(files: list[_File]) -> None:
    if not any(_STARTS in file.fields for file in files):
        note(
            "Warning: the policy is recurrent, and each row is read as the start of an episode. "
            "For consecutive steps, add a column episode_start, or give --trajectory"
        )

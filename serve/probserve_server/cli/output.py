"""Records on standard output: a table on a terminal, otherwise CSV or JSON Lines."""

import csv
import json
import math
import re
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from probserve_server.escapes import CONTROLS, escaped
from probserve_server.progress import QUICK_SECONDS, Show, progress

format_option = click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", "csv", "jsonl"]),
    help="How to print.  [default: table on a terminal, otherwise csv]",
)

# A spreadsheet would run such text as a formula, and a Japanese one the full-width signs too.
_FORMULA = re.compile("\t|[\\s\u200b\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")


def note(message: str) -> None:
    """On standard error, where it stays clear of both the results and any progress bar."""
    print(escaped(message), file=sys.stderr, flush=True)


def say(line: str = "") -> None:
    """On standard output."""
    click.echo(escaped(line))


class Numeral(str):
    """A number as a file spelled it. Its sign does not make it a formula."""


class Records:
    """Prints batches of records as they come. Every batch has the same columns."""

    def __init__(self, format_name: str | None) -> None:
        self._format = format_name or ("table" if sys.stdout.isatty() else "csv")
        self._widths: list[int] = []
        self._started = False
        self._count = 0
        self._show: Show = lambda done, remark: None

    @contextmanager
    def counting(self, label: str, total: int | None = None) -> Iterator[None]:
        """Shows how many have been printed, unless they go to a terminal and so show themselves."""
        with progress(label, total, not sys.stdout.isatty(), QUICK_SECONDS) as self._show:
            yield

    @property
    def is_table(self) -> bool:
        """Whether a person reads them, rather than a program."""
        return self._format == "table"

    def count(self, records: int) -> None:
        """Adds to the progress, which `write` does by itself."""
        self._count += records
        self._show(self._count, f"{self._count:,} rows")

    def write(self, columns: Mapping[str, Any], later: Container[str] = ()) -> None:
        """Each column is an array or a list, with one entry per record. None leaves one out.

        In CSV, which programs read by place, the columns that came `later` follow the others.
        """
        names = sorted(columns, key=lambda name: self._format == "csv" and name in later)
        present = {name: columns[name] for name in names if columns[name] is not None}
        lists = (cells if isinstance(cells, list) else cells.tolist() for cells in present.values())
        if self._format == "csv":
            lists = (_csv_cells(cells) for cells in lists)
        rows = list(zip(*lists, strict=True))
        header = [] if self._started else [tuple(present)]
        self._started = True
        self.count(len(rows))
        if self._format == "jsonl":
            for row in rows:
                print(_json_line(dict(zip(present, map(_json_cell, row), strict=True))))
        elif self._format == "csv":
            csv.writer(sys.stdout, lineterminator="\n").writerows([*map(_csv_cells, header), *rows])
        elif rows:
            self._write_table(
                header + rows, numeric=[not isinstance(c, str | None) for c in rows[0]]
            )

    def _write_table(self, rows: Sequence[Sequence[Any]], numeric: list[bool]) -> None:
        shown = [[*map(_table_cell, row)] for row in rows]
        self._widths = self._widths or [
            max(map(len, column)) for column in zip(*shown, strict=True)
        ]
        for row in shown:
            cells = zip(row, self._widths, numeric, strict=True)
            print(
                "  ".join(
                    c.rjust(width) if right else c.ljust(width) for c, width, right in cells
                ).rstrip()
            )


def _table_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.6g}"
    return "" if cell is None else escaped(str(cell)).replace("\t", " ")


def _json_line(record: Mapping[str, Any]) -> str:
    line = json.dumps(record, ensure_ascii=False)
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def _json_cell(cell: Any) -> Any:
    """JSON has no NaN or infinity, so they are spelled as protobuf's JSON spells them."""
    return json.dumps(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell


def _csv_cells(cells: Sequence[Any]) -> Sequence[Any]:
    return [_csv_text(cell) if isinstance(cell, str) else cell for cell in cells]


def _csv_text(text: str) -> str:
    return "'" * bool(_FORMULA.match(text) and type(text) is not Numeral) + escaped(text)

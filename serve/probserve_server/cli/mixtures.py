"""What the commands have in common for a mixture: new labels, and its cells as they are printed."""

import math
from typing import Any

import click

import probserve
from probserve_server.models.calls import Array

unseen_option = click.option(
    "--unseen",
    type=click.Choice(["rare", "missing", "error"]),
    help="Mixture: whether a new label is a rare one, a gap or an error.  "
    "[default: rare, if the fit set a probability aside]",
)

NewLabels = dict[int, dict[int, str]]
"""By a batch's row, and then by column: each new label as the file has it."""

_EXACT_INTEGERS = 2**53


def accepts_new(version: probserve.VersionInfo, unseen: str | None) -> bool:
    """Whether the model will take a label that it has not seen."""
    if unseen is None:
        return any(column.rare for column in version.values.columns)
    if version.kind != "mixture":
        raise click.UsageError("--unseen is for a mixture")
    return unseen != "error"


def row_columns(
    stem: str, shape: probserve.RowShape, values: Any, new: NewLabels | None = None, draws: int = 1
) -> dict[str, Any]:
    """Rows of `shape` as named columns. Each row of `new` stands for `draws` of them."""
    if isinstance(values, list) or values.ndim == 1:
        return {stem: values}
    columns: dict[str, Any] = {}
    for place, numbers in enumerate(values.T):
        column = shape.columns[place] if shape.columns else probserve.ColumnShape("", 0, ())
        cells = columns[column.name or f"{stem}_{place}"] = printable(column, numbers)
        if new and column.labels:
            for row in (numbers >= column.categories).nonzero()[0]:
                cells[row] = new.get(row // draws, {}).get(place, cells[row])
    return columns


def printable(column: probserve.ColumnShape, numbers: Array) -> Any:
    """float64 [rows] as labels or codes, ISO times, whole counts, or else as they are."""
    if column.categories:
        names = column.labels or range(column.categories)
        return [
            "" if math.isnan(code) else names[int(code)] if code < len(names) else int(code)
            for code in numbers.tolist()
        ]
    if column.type == "time":
        from probserve_server.models.times import iso_text  # It imports Arrow.

        return ["" if math.isnan(t) else iso_text(t, column.zoned) for t in numbers.tolist()]
    if column.type == "count":
        return [
            int(n) if n.is_integer() and abs(n) < _EXACT_INTEGERS else n for n in numbers.tolist()
        ]
    return numbers

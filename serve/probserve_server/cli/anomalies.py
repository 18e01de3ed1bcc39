"""`score --explain` and `--top`: why a mixture finds a row odd, and which rows are oddest."""

import heapq
import math
from operator import itemgetter
from typing import Any

import click
import numpy as np

import probserve
from probserve_server.cli.batches import Batch
from probserve_server.cli.mixtures import printable, row_columns
from probserve_server.cli.parameters import Command

_LONGEST_LABEL = 30


def anomaly_options(command: Command) -> Command:
    explain = click.option(
        "--explain",
        is_flag=True,
        help="Mixture: name each row's oddest cell, and what was expected in its place.",
    )
    top = click.option(
        "--top",
        type=click.IntRange(1),
        metavar="N",
        help="Mixture: print only the N rows with the lowest tail_prob, oddest first.",
    )
    return explain(top(command))


def explanations(
    shape: probserve.RowShape, batch: Batch, result: probserve.ScoreResult, by_column: bool
) -> dict[str, Any]:
    """The column `reason`, and if asked, each cell's expected value and tail probability."""
    if result.expected is None or result.column_tail_prob is None:
        raise click.UsageError("the server is too old for --explain")
    columns: dict[str, Any] = {"reason": _reasons(shape, batch, result)}
    if by_column:
        expected = row_columns("value", shape, result.expected)
        columns |= {f"expected_{name}": cells for name, cells in expected.items()}
        tails = zip(expected, result.column_tail_prob.T, strict=True)
        columns |= {f"column_tail_prob_{name}": cells for name, cells in tails}
    return columns


def _reasons(shape: probserve.RowShape, batch: Batch, result: Any) -> list[str]:
    """Each is about the row's cell with the lowest tail probability. A row of gaps has none."""
    tails, cells = np.nan_to_num(result.column_tail_prob, nan=np.inf), np.asarray(batch.rows)
    tails[np.isnan(cells)] = np.inf
    oddest = np.where(np.isinf(tails).all(axis=1), -1, tails.argmin(axis=1))
    reasons = [""] * len(cells)
    for place, column in enumerate(shape.columns):
        rows = np.flatnonzero(oddest == place)
        values, wanted = (printable(column, x[rows, place]) for x in (cells, result.expected))
        name = column.name or f"value_{place}"
        for row, value, expected in zip(rows.tolist(), values, wanted, strict=True):
            if 0 < column.categories <= cells[row, place]:
                label = batch.new_labels.get(row, {}).get(place, value)
                reasons[row] = f"{name} is {_brief(column, label, 10)}, a new label"
            else:
                got = f"{name} is {_brief(column, value, 10)}"
                reasons[row] = f"{got}; expected {_brief(column, expected, 4)}"
    return reasons


def _brief(column: probserve.ColumnShape, cell: Any, digits: int) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if 10**digits <= abs(cell) < 1e15 else f"{cell:.{digits}g}"
    if not isinstance(cell, str):
        return str(cell)
    if column.type == "time":
        return cell.removesuffix("Z").partition(".")[0] + "Z" * column.zoned
    return f"'{cell[:_LONGEST_LABEL]}{'...' * (len(cell) > _LONGEST_LABEL)}'"


class Oddest:
    """Keeps the records with the lowest `tail_prob`, then `log_prob`, and at most twice as many."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._names: list[str] = []
        self._ranked: list[tuple[tuple[float, float], list[Any]]] = []

    def add(self, columns: dict[str, Any]) -> None:
        present = {name: cells for name, cells in columns.items() if cells is not None}
        ranks = [
            np.where(np.isnan(x), math.inf, x) for x in (present["tail_prob"], present["log_prob"])
        ]
        rows = np.lexsort(ranks[::-1])[: self._count]
        self._names = list(present)
        chosen = (
            [cells[row] for row in rows] if isinstance(cells, list) else cells[rows].tolist()
            for cells in present.values()
        )
        keys = zip(*(rank[rows].tolist() for rank in ranks), strict=True)
        self._ranked += zip(keys, map(list, zip(*chosen, strict=True)), strict=True)
        if len(self._ranked) > 2 * self._count:
            self._ranked = self._lowest()

    def columns(self) -> dict[str, Any]:
        """Oddest first, and otherwise in the order in which they came."""
        records = [record for _, record in self._lowest()]
        return dict(zip(self._names, map(list, zip(*records, strict=True)), strict=True))

    def _lowest(self) -> list[tuple[tuple[float, float], list[Any]]]:
        return heapq.nsmallest(self._count, self._ranked, key=itemgetter(0))

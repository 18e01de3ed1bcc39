"""Reading a CSV of a million rows, beside `pyarrow.csv.read_csv` with its defaults."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.processes import BOTH_CORES, module, run_for_json
from benchmarks.report import Row
from probserve_server.models.base import ColumnShape
from probserve_server.readers.columns import Choice, read_columns
from probserve_server.readers.formats import open_sheet
from probserve_server.readers.options import ReadOptions
from probserve_server.readers.rows import read_rows

_ROWS = 1_000_000
_LABELS = ("cat", "dog", "sea lion")
_TABLES = ("numbers", "mixed")


def run(rounds: int) -> list[Row]:
    rows = []
    for table in _TABLES:
        seconds = run_for_json(module(__name__, table, str(rounds)), BOTH_CORES)
        for use in ("to score", "to fit"):
            work = f"A million-row CSV, {table}, {use}"
            rows.append(Row(work, "s", seconds[use], "pyarrow.csv", seconds["arrow"], at_most=2))
    return rows


def _table(kind: str) -> pa.Table:
    random = np.random.default_rng(0)
    if kind == "numbers":
        return pa.table({f"x{place}": random.normal(size=_ROWS) for place in range(8)})
    gaps = random.random((4, _ROWS)) < 0.05
    reals = {f"x{p}": pa.array(random.normal(size=_ROWS).round(3), mask=gaps[p]) for p in range(4)}
    counts = {f"n{place}": random.integers(1000, size=_ROWS) for place in range(2)}
    return pa.table(reals | counts | {f"kind{p}": random.choice(_LABELS, _ROWS) for p in range(2)})


def _measure(table: pa.Table, path: Path, rounds: int) -> dict[str, list[float]]:
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(null_string="NA"))
    model = [
        ColumnShape(name, len(_LABELS), _LABELS) if name.startswith("kind") else ColumnShape(name)
        for name in table.column_names
    ]

    def to_score() -> np.ndarray:
        return np.concatenate(
            [rows[:, 0].copy() for _, rows in read_rows(path, model, ReadOptions())]
        )

    def to_fit() -> pa.ChunkedArray:
        with open_sheet(path, ReadOptions()) as sheet:
            return read_columns(sheet, Choice())[0].cells

    readers: dict[str, Callable[[], object]] = {
        "arrow": lambda: pyarrow.csv.read_csv(path)[0],
        "to score": to_score,
        "to fit": to_fit,
    }
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(rounds + 1):
        for name, read in readers.items():
            start = perf_counter()
            first = read()
            seconds[name].append(perf_counter() - start)
            np.testing.assert_array_equal(first, table[0])
    return {name: found[1:] for name, found in seconds.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(_measure(_table(sys.argv[1]), Path(folder, "t.csv"), int(sys.argv[2]))))

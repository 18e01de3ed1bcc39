"""What a row with gaps costs a mixture, beside a complete row: 16 components of 100 columns."""

import json
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.processes import SERVER_CORE, module, run_for_json
from benchmarks.report import Row

_COMPONENTS, _WIDTH, _ROWS = 16, 100, 5000


def run(rounds: int) -> list[Row]:
    found = [run_for_json(module(__name__), SERVER_CORE) for _ in range(rounds)]

    def row(work: str, name: str, at_most: float | None = None) -> Row:
        ours, complete = ([own[key] for own in found] for key in (name, "complete"))
        return Row(
            f"Mixture of 100 columns, {work}",
            "µs a row",
            ours,
            "complete rows",
            complete,
            at_most=at_most,
        )

    return [
        row("a random tenth missing", "random", at_most=20),
        row("the same tenth missing", "shared"),
        row("`explain`", "explain"),
    ]


def _microseconds() -> dict[str, float]:
    """Of Score in process, so that no time on the wire flatters the ratio."""
    from probserve_server import load, publish

    random = np.random.default_rng(0)
    roots = random.normal(size=(_COMPONENTS, _WIDTH, _WIDTH))
    rows = random.normal(size=(_ROWS, _WIDTH))
    calls = {
        "complete": (rows, False),
        "random": (np.where(random.random(rows.shape) < 0.1, np.nan, rows), False),
        "shared": (np.where(np.arange(_WIDTH) % 10, rows, np.nan), False),
        "explain": (rows, True),
    }
    with tempfile.TemporaryDirectory() as name:
        np.savez(
            source := Path(name) / "source.npz",
            weights=np.full(_COMPONENTS, 1 / _COMPONENTS),
            means=random.normal(size=(_COMPONENTS, _WIDTH)),
            covariances=roots @ roots.mT / _WIDTH + np.eye(_WIDTH),
        )
        publish(source, Path(name) / "wide")
        with load(Path(name) / "wide") as model:
            seconds = {name: [] for name in calls}
            for name, (cells, explain) in [*calls.items()] * 5:
                start = perf_counter()
                model.score(cells, explain=explain)
                seconds[name].append(perf_counter() - start)
    return {name: 1e6 * float(np.median(own)) / _ROWS for name, own in seconds.items()}


if __name__ == "__main__":
    print(json.dumps(_microseconds()))

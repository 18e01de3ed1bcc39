"""Prints each measure for each table in a folder."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tables import measures
from benchmarks.tables.table import Table, fitted, read_tables

MEASURES = ("anomalies", "support", "wrong-cell", "imputation", "tails", "speed")


def measure(table: Table, wanted: list[str], seed: int) -> Iterator[tuple[str, str]]:
    with fitted(table.train) as model:
        yield "components", str(model.responsibilities(table.train[:1]).responsibilities.shape[1])
        if "anomalies" in wanted and table.has_anomalies:
            yield "AUC", _listed(measures.auc(table, model), ".3f")
        if "support" in wanted:
            yield "draws outside the support", f"{measures.outside_support(table, model):.2%}"
        if "wrong-cell" in wanted:
            yield "wrong cell found", f"{measures.wrong_cell_found(table, model):.1%}"
        if "imputation" in wanted and not table.has_anomalies:
            yield "imputation RMSE", _listed(measures.imputation_errors(table, model), ".3f")
    if "tails" in wanted:
        yield "held-out rows in the 1% tail", _listed(measures.tail_shares(table, seed), ".2%")
    if "speed" in wanted and table.has_anomalies:
        yield "seconds to fit", _listed(measures.fitting_seconds(table), ".2f")


def _listed(figures: dict[str, float], form: str) -> str:
    return ", ".join(f"{name} {figure:{form}}" for name, figure in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="make tables ARGS=...")
    parser.add_argument("folder", type=Path, help="holds NAME-train.csv and NAME-test.csv")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--table", nargs="+", help="some of the names")
    parser.add_argument("--seed", type=int, default=0, help="of the five folds")
    arguments = parser.parse_args()
    tables = [t for t in read_tables(arguments.folder) if t.name in (arguments.table or [t.name])]
    if not tables:
        parser.error(
            f"{arguments.folder} has no NAME-train.csv; see docs/mixtures.md for the tables"
        )
    logging.disable(logging.WARNING)
    for table in tables:
        for what, figures in measure(table, arguments.only, arguments.seed):
            print(f"{table.name}: {what}: {figures}", flush=True)


main()

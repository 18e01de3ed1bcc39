"""Flags the rows of a table with gaps that a mixture finds unlikely, and plots them."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probserve import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", default=Path(__file__).parent / "data/flowers.csv")
parser.add_argument("--model", default="iris")
parser.add_argument("--below", type=float, default=0.002, help="the tail probability to flag")
parser.add_argument("--plot", default="anomalies.png")
parser.add_argument("--server", default="localhost:50051")
arguments = parser.parse_args()

table = pd.read_csv(arguments.table)
with Client(arguments.server) as client:
    scored = client.responsibilities(arguments.model, table, impute=True)
    model = f"{arguments.model.partition(':')[0]}:{scored.version}"
    names = [column.name for column in client.model(model).versions[0].values.columns]
    draws = client.sample(model, n=10_000, seed=0).values

    # A density over three cells cannot be compared with one over four. So each row is ranked
    # among the model's own draws with the same cells left out. For complete rows, `score`
    # gives this as `tail_prob`.
    gaps = table[names].isna().to_numpy()
    for pattern in np.unique(gaps, axis=0):
        rows = (gaps == pattern).all(axis=1)
        typical = np.sort(client.score(model, np.where(pattern, np.nan, draws)).log_prob)
        ranks = np.searchsorted(typical, scored.log_prob[rows], "right")
        table.loc[rows, "tail_prob"] = ranks / len(typical)

flagged = (table.tail_prob < arguments.below).to_numpy()
print(table[flagged].to_string(index=False))

figure = Figure(figsize=(10, 4.5), layout="constrained")
for axes, (x, y) in zip(figure.subplots(1, 2), [(0, 1), (-2, -1)], strict=True):
    points, guessed = scored.imputed[:, [x, y]], gaps[:, [x, y]].any(axis=1)
    axes.scatter(draws[:, x], draws[:, y], s=2, color="0.85", label="the model's draws")
    axes.scatter(*points[~guessed].T, color="C0", label="measured")
    axes.scatter(*points[guessed].T, color="C0", marker="x", label="gap filled in")
    axes.scatter(*points[flagged].T, s=200, color="none", edgecolor="C3", label="flagged")
    axes.set(xlabel=names[x], ylabel=names[y])
axes.legend()
figure.savefig(arguments.plot)

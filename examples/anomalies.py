"""Lists the rows of a table that a mixture finds least likely, each with its oddest cell."""

import argparse
from pathlib import Path

import pandas as pd

from probserve_server import load

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="the folder that `probserve fit mixture` wrote")
parser.add_argument("table", nargs="?", default=Path(__file__).parent / "data/trips.csv")
parser.add_argument("--top", type=int, default=10)
arguments = parser.parse_args()

table = pd.read_csv(arguments.table)
with load(arguments.model) as model:
    result = model.score(table, explain=True)

scores = result.to_frame()
cells = pd.DataFrame(result.column_tail_prob, columns=result.columns)
for row in scores.nsmallest(arguments.top, ["tail_prob", "log_prob"]).index:
    name = cells.loc[row].idxmin()
    found, expected = table.at[row, name], scores.at[row, f"expected_{name}"]
    shown = f"{expected:.4g}" if isinstance(expected, float) else expected
    print(f"{table.iat[row, 0]}: {name} is {found}; expected {shown}")

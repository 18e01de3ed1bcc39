"""Measures how often a language model finds the right ending likelier than the wrong ones."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from probserve import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="?", default=Path(__file__).parent / "data/questions.csv")
parser.add_argument("--model", default="gpt2")
parser.add_argument("--server", default="localhost:50051")
arguments = parser.parse_args()

try:
    table = pd.read_csv(arguments.questions, dtype=str, na_filter=False, skipinitialspace=True)
except (OSError, ValueError) as error:
    parser.error(f"cannot read {arguments.questions} as CSV in UTF-8: {error}")
table = table.fillna("")
table = table.rename(columns=lambda name: name.strip().lower())[(table != "").any(axis=1)]
wrong = [name for name in table if name.startswith("wrong")]
if table.empty or not wrong or not {"question", "right"} <= set(table):
    parser.error("expected a first line such as question,right,wrong_1,wrong_2, and then rows")
choices = table[["right", *wrong]].map(str.strip).to_numpy()
if (choices == "").any():
    parser.error("a choice is empty, and would be the likeliest")
with Client(arguments.server) as client:
    # The server reads each question once for all its choices. A choice's leading space is part of
    # its first token, and the text may go on after it, so no closing token is scored.
    questions = table["question"].repeat(choices.shape[1])
    scored = client.score(arguments.model, " " + choices.ravel(), questions, end=False)

# The sum favours short choices, and the cost of a byte makes up for that.
for name, merit in (("log-probability", scored.log_prob), ("bits per byte", -scored.bits_per_byte)):
    merit = merit.reshape(choices.shape)
    right = np.count_nonzero(merit[:, 0] > merit[:, 1:].max(axis=1))
    print(f"{right} of {len(table)} right by {name}")

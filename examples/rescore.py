"""Rescores a speech recogniser's n-best lists with a language model."""

import argparse
from pathlib import Path

import pandas as pd

from probserve import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("lists", nargs="?", default=Path(__file__).parent / "data/n-best.csv")
parser.add_argument("--model", default="lm")
parser.add_argument("--weight", type=float, default=1.0, help="of the language model's score")
parser.add_argument("--server", default="localhost:50051")
arguments = parser.parse_args()

guesses = pd.read_csv(arguments.lists, keep_default_na=False)
with Client(arguments.server) as client:
    # One call for all the lists: the server reads each shared prefix only once. The utterances
    # are not whole sentences, so no closing <S> is scored.
    scored = client.score(arguments.model, guesses.text, end=False)
guesses["total"] = guesses.acoustic + arguments.weight * scored.log_prob

for utterance, group in guesses.groupby("utterance", sort=False):
    print(f"{utterance} before: {group.text[group.acoustic.idxmax()]}")
    print(f"{utterance} after:  {group.text[group.total.idxmax()]}")

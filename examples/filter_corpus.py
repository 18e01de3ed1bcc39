"""Keeps the lines of a corpus that a language model finds plausible, and says why others go."""

import argparse
import sys
from itertools import islice
from pathlib import Path

from probserve import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", nargs="?", default=Path(__file__).parent / "data/corpus.txt")
parser.add_argument("--model", default="lm")
parser.add_argument("--max-perplexity", type=float, default=200)
parser.add_argument("--max-unknown", type=float, default=0.2, help="a share of the words")
parser.add_argument("--stride", type=int, help="for lines beyond a Transformer's context")
parser.add_argument("--server", default="localhost:50051")
arguments = parser.parse_args()
sys.stdout.reconfigure(encoding="utf-8")

with Client(arguments.server) as client, Path(arguments.corpus).open(encoding="utf-8-sig") as file:
    lines = (line.removesuffix("\n") for line in file if line.strip())
    while batch := list(islice(lines, 256)):
        scored = client.score(arguments.model, batch, stride=arguments.stride)
        # An LSTM reads all unknown words as one likely token, so `perplexity` favours gibberish.
        facts = zip(batch, scored.known_perplexity, scored.unknown_share, strict=True)
        for line, perplexity, unknown in facts:
            if unknown <= arguments.max_unknown and perplexity <= arguments.max_perplexity:
                print(line)
            else:
                why = f"{unknown:.0%} unknown, perplexity {perplexity:.0f} over the known words"
                print(f"dropped ({why}): {line!r}", file=sys.stderr)

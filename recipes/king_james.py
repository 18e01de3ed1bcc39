"""The King James Bible as a corpus: a verse a line, with punctuation split off."""

import re
import shutil
import subprocess
from pathlib import Path

_HELD_OUT_EVERY = 20


def write_corpus(folder: Path) -> tuple[Path, Path]:
    """The files to train on and to hold out, which has every twentieth verse."""
    if not shutil.which("bible"):
        raise SystemExit("the text is missing; on Debian, install bible-kjv and bible-kjv-text")
    text = subprocess.check_output(["bible", "-f", "Gen1:1-Rev22:21"], text=True)
    verses = [
        " ".join(re.findall(r"\w+(?:['-]\w+)*|\S", line.partition(" ")[2])) + "\n"
        for line in text.splitlines()
    ]
    train, held_out = folder / "train.txt", folder / "held-out.txt"
    folder.mkdir(parents=True, exist_ok=True)
    held_out.write_text("".join(verses[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]))
    del verses[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    train.write_text("".join(verses))
    return train, held_out

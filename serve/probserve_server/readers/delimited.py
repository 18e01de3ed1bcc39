"""The rows of a delimited file, whatever its separator."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from probserve_server.errors import FileError

Row = tuple[int, list[str]]
"""A line number, and that line's cells with their padding removed."""

SAMPLE_LINES = 200


def split_rows(lines: Iterator[str], name: str, width: int) -> Iterator[Row]:
    """Every line that is not blank. `width` is the number of columns wanted, or 0 if unknown."""
    sample = list(itertools.islice(lines, SAMPLE_LINES))
    if sample and re.fullmatch(r"sep=.", sample[0]):  # Excel's own hint.
        separator, sample[0] = sample[0][-1], ""
    else:
        separator = _separator(sample, width)
    text = (line.strip(" ") + "\n" for line in itertools.chain(sample, lines))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if cells:
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise FileError(f"{name}: line {reader.line_num}: {error}") from None


def _separator(sample: list[str], width: int) -> str:
    """The first that splits most lines alike. Commas come late, since they may be decimal."""
    lines = [line.strip(" ")[:100_000] for line in sample if line.strip()]
    for separator in "\t;|, ":
        rows = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        )
        for fields, count in Counter(map(len, rows)).most_common(1):
            if fields > 1 and 2 * count >= len(lines):
                return separator
    return ";" if width == 1 else ","

"""The cells of a delimited file: its separator, its rows, and the numbers in them."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from probserve_server.errors import FileError

Row = tuple[int, list[str]]
"""A line number, and that line's cells with their padding removed."""

SAMPLE_LINES = 200

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "--", "."})
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MINUS = str.maketrans("\N{MINUS SIGN}", "-")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.translate(_MINUS)) is not None


def split_rows(lines: Iterator[str], name: str, width: int) -> Iterator[Row]:
    """Every line that is not blank. `width` is the number of columns that the model wants."""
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


class Numbers:
    """Reads numbers with the one decimal mark that a file uses."""

    def __init__(self, sample: Iterable[str]) -> None:
        numbers = [cell for cell in sample if is_number(cell)]
        telling = [cell for cell in numbers if not _MAYBE_THOUSANDS.fullmatch(cell)]
        marks = Counter(mark for cell in telling for mark in ".," if mark in cell)
        self._mark = marks.most_common(1)[0][0] if marks else "."

    def read(self, cell: str) -> float:
        """NaN for a missing cell. Raises ValueError with the reason."""
        if is_missing(cell):
            return math.nan
        if not is_number(cell):
            raise ValueError("expected a number")
        other = "," if self._mark == "." else "."
        if other in cell:
            raise ValueError(
                f"its {other!r} could mark decimals or thousands; "
                f"write numbers with {self._mark!r} for decimals, and no other mark"
            )
        return float(cell.translate(_MINUS).replace(",", "."))

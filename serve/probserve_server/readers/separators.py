"""Which mark separates the cells of a text file."""

import csv
import re
from collections import Counter

from probserve_server.readers import spellings


def unpadded(line: str, separator: str) -> str:
    return (line.replace("\t", " ") if separator == " " else line).strip(" ")


def find_separator(head: list[str], width: int) -> str:
    """The one that splits most lines alike. Commas come late, since they may be decimal."""
    lines = [line[:100_000] for line in head if line.strip()]
    lines = [line for line in lines if not line.startswith(("#", "% "))] or lines or [""]
    # A single heading above numbers such as 1,5 shows that the comma is decimal.
    is_headed = width < 2 and len(lines) > 1 and re.fullmatch(r"[^\W\d][^,]*", lines[0])
    if is_headed and all(map(_is_number_or_gap, lines[1:])):
        return ";"
    splits = {separator: _commonest_split(lines, separator) for separator in "\t;|, "}
    best = max("\t;|,", key=lambda separator: splits[separator][0])
    (alike, cells), (alike_by_spaces, cells_by_spaces) = splits[best], splits[" "]
    if 2 * alike >= len(lines):
        # Columns that were lined up by eye mix tabs with spaces, or double them.
        is_tidier = alike_by_spaces > alike and cells_by_spaces == cells
        is_finer = alike_by_spaces >= alike and all(re.search(r"\d  +-?\d", x) for x in lines[-9:])
        odd = (line for line in lines if line.count("\t") != cells - 1 and " " in line.strip())
        is_safe = all(_is_number_or_gap(cell) for line in odd for cell in line.split())
        return " " if best == "\t" and (is_finer or (is_tidier and is_safe)) else best
    if 2 * alike_by_spaces >= len(lines) and not _is_one_column_of_phrases(lines):
        return " "
    return ";" if width == 1 else ","


def _is_number_or_gap(cell: str) -> bool:
    return spellings.is_number(cell.strip()) or spellings.is_missing(cell.strip())


def _is_one_column_of_phrases(lines: list[str]) -> bool:
    """Such as `wait` above `15 min`. Below a title there would be a header, with no digits."""
    first, last = lines[0].split(), lines[-1].strip()
    if len(lines) < 5 and len(last.split()) == 1:  # Only the title and the header have spaces.
        return True
    if len(lines) < 2 or len(first) > 1 or re.search('["\t]|  ', last):
        return False
    is_alike = bool(re.search(r"\d", lines[1])) == bool(re.search(r"\d", last))
    return is_alike and not all(map(_is_number_or_gap, last.split()))


def _commonest_split(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines have the commonest number of cells, and that number, unless it is one."""
    rows = (
        next(csv.reader([unpadded(line, separator)], delimiter=separator, skipinitialspace=True))
        for line in lines
        if separator in line or separator == " "
    )
    counts = Counter(map(len, rows))
    counts[1] += len(lines) - counts.total()
    return next(((count, cells) for cells, count in counts.most_common(1) if cells > 1), (0, 0))

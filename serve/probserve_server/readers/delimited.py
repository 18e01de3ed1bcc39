"""The rows of a delimited file, whatever its separator."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from probserve_server.errors import FileError
from probserve_server.readers.spellings import is_missing, is_number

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
    record: list[str] = []

    def recorded() -> Iterator[str]:
        for line in itertools.chain(sample, lines):
            record.append(line.strip(" ") + "\n")
            yield record[-1]

    reader = csv.reader(recorded(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if len(record) > 1:
                _check_quotes(record, separator)
            record.clear()
            if cells:
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        first = reader.line_num - len(record) + 1
        cause = "a quote opens and is not closed" if len(record) > 1 else error
        raise FileError(f"{name}: line {first}: {cause}") from None


def _check_quotes(record: list[str], separator: str) -> None:
    """Raises csv.Error for a stray quote, which would swallow the rows after it."""
    unpadded = (re.sub(rf'" +(?={re.escape(separator)})', '"', line) for line in record)
    next(csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True))


def _separator(sample: list[str], width: int) -> str:
    """The one that splits most lines alike. Commas come late, since they may be decimal."""
    lines = [line.strip(" ")[:100_000] for line in sample if line.strip()]
    # A single heading above numbers such as 1,5 shows that the comma is decimal.
    is_one_column = len(lines) > 1 and re.fullmatch(r"[^\W\d][^,]*", lines[0]) is not None
    if not width and is_one_column and all(is_number(x) or is_missing(x) for x in lines[1:]):
        return ";"
    for offers in ("\t;|,", " "):
        counts = {separator: _lines_split_alike(lines, separator) for separator in offers}
        best = max(counts, key=counts.__getitem__)
        if counts[best] and 2 * counts[best] >= len(lines):
            return best
    return ";" if width == 1 else ","


def _lines_split_alike(lines: list[str], separator: str) -> int:
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
    return sum(count for fields, count in Counter(map(len, rows)).most_common(1) if fields > 1)

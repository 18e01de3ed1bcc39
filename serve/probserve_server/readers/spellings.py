"""How people write numbers and missing cells."""

import re
from itertools import product

DUMPED_NULL = "\\N"
"""What PostgreSQL, MySQL and Hive write for a gap. It is never a word."""
MISSING = frozenset(
    "".join(letters)
    for word in "na n/a #n/a <na> nan -nan nat null (null) none ? - -- .".split()  # noqa: SIM905
    for letters in product(*zip(word, word.upper(), strict=True))
) | {DUMPED_NULL}

_SIGN = "[-+\N{MINUS SIGN}]?"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_DECIMALS = "([.,][0-9]*)?"
_BLANKS = f"['\N{RIGHT SINGLE QUOTATION MARK}{_SPACES}]"
# By commas, in lakhs too; by points, but not as in an IP address; or by spaces.
_GROUPED = (
    r"[0-9]{1,3}((,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?|(\.[0-9]{3}){1,2}|(\.[0-9]{3})+,[0-9]*|"
    f"({_BLANKS}[0-9]{{3}})+{_DECIMALS})"
)
UNIT = " ?[a-zA-Z°µ/]{1,4}"
NUMBER = f"{_SIGN}([0-9]+{_DECIMALS}|[.,][0-9]+)([eE]{_SIGN}[0-9]+)?"
MAYBE_THOUSANDS = _SIGN + "[1-9][0-9]{0,2}[.,][0-9]{3}"
NEARLY_A_NUMBER = (
    f"{NUMBER}|{_SIGN}[0-9]+[.,][0-9]+{UNIT}|{_SIGN}[(<>~$€£¥{_SPACES}]*{_SIGN}"
    f"([0-9]+{_DECIMALS}|{_GROUPED}|(?i:inf|infinity))[-%$€£¥){_SPACES}]*"
)
"""A measurement, perhaps with a currency or thousands mark. `03.02.2024` and `15 min` are not."""


def is_missing(cell: str) -> bool:
    return not cell or cell in MISSING


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def is_nearly_a_number(cell: str) -> bool:
    return len(cell) < 400 and re.fullmatch(NEARLY_A_NUMBER, cell) is not None

"""How people write numbers and missing cells."""

import re

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "--", ".")
_SIGN = "[-+\N{MINUS SIGN}]?"
_WITH_UNIT = "[0-9]+([.,][0-9]+ ?| )[a-zA-Z°µ/]{1,4}"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPED = f"[0-9][0-9.,'\N{RIGHT SINGLE QUOTATION MARK}{_SPACES}]*"
NUMBER = f"{_SIGN}([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE]{_SIGN}[0-9]+)?"
MAYBE_THOUSANDS = _SIGN + "[1-9][0-9]{0,2}[.,][0-9]{3}"
NEARLY_A_NUMBER = (
    f"{NUMBER}|{_SIGN}{_WITH_UNIT}|"
    f"{_SIGN}[(<>~$€£¥{_SPACES}]*{_SIGN}({_GROUPED}|(?i:inf|infinity))[-%$€£¥){_SPACES}]*"
)
"""What was meant as a number, with a currency, a thousands mark or the like."""


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def is_nearly_a_number(cell: str) -> bool:
    return re.fullmatch(NEARLY_A_NUMBER, cell) is not None

"""Control characters in users' text, spelled out so that no terminal or spreadsheet obeys them."""

import re

# All but the tab; then the line separators, and the marks that reverse the order of text.
CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    r"""With each control character as Python spells it, such as `\n` or `\x1b`."""
    return text if text.isprintable() else CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)

"""The one rule by which a column's name or a label is recognised, whoever sent it.

An exact spelling wins. Failing that, a spelling matches if it folds to the same thing as one known
name and no other.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal

from probserve_server.escapes import escaped

# An exponent needs its sign, since 2E3 may be a code. 1,000 may be one or a thousand.
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*|,(?![0-9]{3}$)[0-9]+)?([eE][-+][0-9]{1,3})?")
_LONGEST = 1000  # A server folds on its event loop, so anything longer has to be exact.


def fold(name: str) -> Hashable:
    """A number's value, or else the text without its case, padding and choice of word separator."""
    if len(name) > _LONGEST:
        return name
    if _NUMBER.fullmatch(name := name.strip()):
        return Decimal(name.replace(",", "."))
    name = re.sub(r"^#\s*(?=[^\d\s])", "", name)  # NumPy's savetxt puts a # before the header.
    # The command line prints control characters escaped, and has to know them again.
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", escaped(name).casefold()))


def folded_places(names: Sequence[str]) -> dict[Hashable, int]:
    """The place of each name under its folded form, unless two share that."""
    keys = list(map(fold, names))
    counts = Counter(keys)
    return {key: place for place, key in enumerate(keys) if counts[key] == 1}


def match(wanted: Sequence[str], offered: Iterable[str]) -> list[list[int]]:
    """For each wanted name, the places in `offered` that spell it: none, one or too many."""
    exact: dict[str, list[int]] = {name: [] for name in wanted}
    others = []
    for place, name in enumerate(offered):
        if name in exact:
            exact[name].append(place)
        else:
            others.append((place, name))
    absent = [name for name, places in exact.items() if not places]
    if absent and others:
        known = folded_places(absent)
        for place, name in others:
            if (index := known.get(fold(name))) is not None:
                exact[absent[index]].append(place)
    return [exact[name] for name in wanted]

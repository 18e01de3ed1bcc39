"""A column of labels, as codes."""

import logging
import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probserve_server.models.calls import Array
from probserve_server.models.names import fold
from probserve_server.readers import cells as arrow
from probserve_server.readers.columns import Column
from probserve_server.readers.spellings import MAYBE_THOUSANDS

_log = logging.getLogger(__name__)


def read_labels(column: Column) -> tuple[Array, tuple[str, ...]]:
    """Each cell's place among the sorted labels, and those labels."""
    cells = arrow.as_text(column.cells)
    cells = arrow.without(cells, ["", "nan"] if arrow.is_numeric(column.cells) else [""])
    spellings = pc.unique(cells).drop_null()
    meant = list(map(_label, spellings.to_pylist()))
    labels = sorted(set(meant))
    with suppress(ValueError):
        labels = sorted(labels, key=float)
    _warn_of_lookalikes(column.name, labels)
    codes = pc.index_in(pa.array(meant, pa.string()), pa.array(labels, pa.string()))
    return np.asarray(codes.take(pc.index_in(cells, spellings)).cast(pa.float64())), tuple(labels)


def _label(spelling: str) -> str:
    """One spelling for what programs, not people, write in two ways: `1.0`, and loose accents."""
    value = fold(spelling)
    has_point = re.search("[.,]", spelling) and not re.fullmatch(MAYBE_THOUSANDS, spelling)
    if has_point and isinstance(value, Decimal) and value == value.to_integral():
        return str(int(value))
    return unicodedata.normalize("NFC", spelling)


def _warn_of_lookalikes(name: str, labels: list[str]) -> None:
    seen: dict[Hashable, str] = {}
    for label in labels:
        bare = "".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if (other := seen.setdefault(fold(bare), label)) != label:
            _log.warning("column %s: %a and %a look alike, but stay apart", name, other, label)
            return

"""A call and its results, free of any transport."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

SCORE = "score"
SAMPLE = "sample"
RESPONSIBILITIES = "responsibilities"

Array: TypeAlias = NDArray[Any]


class Texts(list[str]):
    """One string per row."""


class TokenIds(list[list[int]]):
    """One sequence of ids per row."""


@dataclass(frozen=True)
class Columns:
    """A table by column. If `ordered`, a model without column names may take it by position."""

    cells: list[tuple[str, Array | Texts]]
    ordered: bool
    stored: bool = False
    """Whether they are a feature table's, which the caller did not pick one by one."""


@dataclass(frozen=True)
class TableRows:
    """Names rows of a feature table. The dispatcher fetches them before a model sees the call."""

    table: str
    array: str
    indices: list[int]
    keys: list[str]


Payload: TypeAlias = Array | Texts | TokenIds | Columns

Outputs: TypeAlias = dict[str, Any]
"""Results by name. Each is an array with one entry per row, a list of them, `Texts` or a number."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Who sent a call. Either field may be empty."""

    caller: str = ""
    """The name of the caller's token."""
    traceparent: str = ""
    """The W3C trace context."""


ANONYMOUS = Origin()


@dataclass(slots=True)
class Call:
    """One question. `options` holds only those that the caller set."""

    model: str
    method: str
    values: Payload | None = None
    given: Payload | None = None
    options: dict[str, Any] = field(default_factory=dict)
    stream: bool = False
    """Whether tokens are wanted as they are made."""
    trickles: bool = False
    """Whether its transport delivers calls one by one, so that more may be just behind it."""
    size: int = 0
    """The request's bytes."""
    origin: Origin = ANONYMOUS
    table_rows: dict[str, TableRows] | None = None
    """By field: what `values` or `given` is still to be filled from."""
    count: int = 1
    """Above 1, it is a stack of that many calls, one a row, and `seed` is an array over them."""

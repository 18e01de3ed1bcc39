"""Text that is longer than the model's context: refused, or read through a sliding window."""

from collections.abc import Iterator
from typing import NamedTuple

from probserve_server.errors import InvalidInput


class Window(NamedTuple):
    """Places in a sequence. The tokens from `first` up to `stop` are scored."""

    begin: int
    first: int
    stop: int


def windows(given: int, total: int, context: int, stride: int) -> Iterator[Window]:
    """Covers the tokens of a sequence from place `given` on.

    Windows begin at multiples of `stride`, and read up to `context` tokens. Each token is scored
    once, in the first window that reads the token before it.
    """
    first = given
    while first < total:
        begin = max(0, -((context - first) // stride) * stride)
        stop = min(total, begin + context + 1)
        yield Window(begin, first, stop)
        first = stop


def context_exceeded(field: str, row: int, problem: str, size: int, context: int) -> InvalidInput:
    return InvalidInput(
        f"{field}: row {row} {problem}; the model's context is {context:,} tokens",
        reason="CONTEXT_EXCEEDED",
        field=field,
        row=row,
        size=size,
        unit="tokens",
        limit=context,
    )

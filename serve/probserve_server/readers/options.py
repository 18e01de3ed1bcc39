"""What a user can say about a file, where the reader would have to guess."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Each is the flag of that name. None leaves it to the reader."""

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None

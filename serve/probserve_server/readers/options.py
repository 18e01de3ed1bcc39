"""What a user can say about a file, where the reader would have to guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from probserve_server.errors import InvalidInput


@dataclass(frozen=True)
class ReadOptions:
    """Each is the flag of that name. None leaves it to the reader."""

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise InvalidInput(f"separator: got {self.separator!r}; expected one ASCII character")
        if isinstance(self.missing, str):
            object.__setattr__(self, "missing", [self.missing])

"""`hf://owner/name[@revision]`: a model on the Hugging Face hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from probserve_server.errors import FileError

_ADDRESS = re.compile(
    r"(?P<repository>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?", re.ASCII
)


@dataclass(frozen=True)
class HubModel:
    repository: str
    revision: str | None = None

    @classmethod
    def at(cls, source: Path) -> "HubModel | None":
        """None for a local path. A `Path` has made one slash of the two."""
        if source.parts[:1] != ("hf:",):
            return None
        address = "/".join(source.parts[1:])
        if ".." in address or not (found := _ADDRESS.fullmatch(address)):
            raise FileError(f"hf://{address} is not of the form hf://owner/name[@revision]")
        return cls(found["repository"], found["revision"])

    def __str__(self) -> str:
        return f"hf://{self.repository}" + (f"@{self.revision}" if self.revision else "")

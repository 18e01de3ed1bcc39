"""`model.json`: what a bundle holds."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field

from probserve_server.bundle.layout import MANIFEST, NAME_PATTERN
from probserve_server.errors import FileError

Format = Literal[1, 2]
"""2 added Transformers, and policies beyond a plain MLP. A bundle states the lowest that can hold
it, so older servers read it."""
FORMAT = 2
MAX_MANIFEST_BYTES = 16 << 20

Size = Annotated[int, Field(ge=1, le=2**31 - 1)]
Step = Annotated[int, Field(ge=0, lt=2**63)]


class Record(pydantic.BaseModel):
    """Part of a manifest. An unknown field could change the model's meaning, so it is refused."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class FileEntry(Record):
    size: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

    @classmethod
    def of(cls, path: Path) -> "FileEntry":
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(size=file.tell(), sha256=digest)


class Provenance(Record):
    """Where the weights came from. It never affects results, so unknown fields are allowed."""

    model_config = pydantic.ConfigDict(extra="ignore")

    source: str
    format: str
    step: Step | None = None
    weights: Literal["ema", "mean", "raw"] | None = None
    averaged: tuple[str, ...] = ()
    averaged_steps: tuple[Step, ...] | None = None
    """Of the checkpoints that were averaged at import, in rising order."""
    precision: str | None = None
    """How the source computed, such as `mixed_float16`, where that is not the bundle's way."""
    created: str = ""


def source_name(path: Path) -> str:
    """The file and its folder. Every caller can see it, so the rest of the path is left out."""
    name = "/".join(path.absolute().parts[1:][-2:])
    return name.encode(errors="replace").decode()


class Manifest(Record):
    format: Format
    kind: str
    architecture: dict[str, Any]
    provenance: Provenance
    files: dict[Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")], FileEntry]


R = TypeVar("R", bound=pydantic.BaseModel)


def parse(record: type[R], data: object, where: str) -> R:
    """Validates `data`, and words the first problem for a user."""
    try:
        return record.model_validate(data)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        raise FileError(": ".join(filter(None, (where, place, message)))) from None


def parse_manifest(content: bytes) -> Manifest:
    try:
        data = json.loads(content)
        # A lone surrogate is legal in JSON, but in no message that the server could send.
        json.dumps(data, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise FileError(f"{MANIFEST} is not valid JSON: {error}") from None
    written = data.get("format") if isinstance(data, dict) else None
    if isinstance(written, int) and written > FORMAT:
        raise FileError(
            f"the bundle has format {written}, and this release reads up to {FORMAT}; "
            "upgrade probserve"
        )
    return parse(Manifest, data, MANIFEST)

"""`NAME/config.toml`: which of a model's versions to serve, and under which labels."""

import stat
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import Field

from probserve_server.bundle import manifest
from probserve_server.bundle.manifest import Record
from probserve_server.errors import FileError

CONFIG = "config.toml"
MAX_CONFIG_BYTES = 1 << 20

Version = Annotated[int, Field(strict=True, ge=1, lt=10**18)]
# A label starts with a letter, so that `name:3` is always a version.
Label = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,127}$")]


class ModelConfig(Record):
    version: Version | None = None
    """The version behind the bare name. Without it, the newest that loads."""
    keep: tuple[Version, ...] = ()
    """Further versions to serve, by number."""
    labels: dict[Label, Version] = Field(default_factory=dict)

    @property
    def named_versions(self) -> set[int]:
        return {*self.keep, *self.labels.values(), *filter(None, [self.version])}


def parse_config(content: bytes) -> ModelConfig:
    if len(content) > MAX_CONFIG_BYTES:
        raise FileError(f"{CONFIG} is larger than {MAX_CONFIG_BYTES:,} bytes")
    try:
        text = content.decode("utf-8-sig")
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{CONFIG} is not valid UTF-8 TOML: {error}") from None
    if not text:  # It may be in the middle of a save, and must not lift its pins meanwhile.
        raise FileError(f"{CONFIG} is empty; to serve the newest version alone, delete it")
    return manifest.parse(ModelConfig, data, CONFIG)


def read_config(model_folder: Path) -> ModelConfig:
    path = model_folder / CONFIG
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
            raise FileError(f"{CONFIG} is not a regular file")
        with path.open("rb") as file:
            return parse_config(file.read(MAX_CONFIG_BYTES + 1))
    except FileNotFoundError:
        if path.is_symlink():
            raise FileError(f"{CONFIG} is a link to a file that does not exist") from None
        return ModelConfig()
    except OSError as error:
        raise FileError(f"cannot read {CONFIG}: {error.strerror}") from None

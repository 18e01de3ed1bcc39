"""What is on disk. A repository's methods block, and several threads may be in them at once."""

import os
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from probserve_server.bundle import layout
from probserve_server.bundle.config import ModelConfig, read_config
from probserve_server.errors import FileError, Unavailable

Stamp = tuple[tuple[object, ...], ...]


@dataclass(frozen=True)
class Candidate:
    """A version, whose files are in `folder` once it is fetched. No link may leave `root`."""

    number: int
    folder: Path
    root: Path
    stamp: Stamp
    """Changes whenever one of its files does."""


@dataclass(frozen=True)
class Listing:
    """One model's folder. What could not be read is None, with the `error`."""

    candidates: dict[int, Candidate] | None
    config: ModelConfig | None = field(default_factory=ModelConfig)
    error: str = ""


class DownloadFailed(FileError):
    """Unlike a fault in a version's files, this can be mended without changing them."""


class Repository(Protocol):
    def scan(self) -> dict[str, Listing]:
        """Raises Unavailable if the repository cannot be reached."""

    def fetch(self, candidate: Candidate) -> None:
        """Fills the candidate's folder, or raises FileError. Unavailable asks for a new scan."""

    def release(self, wanted: Collection[Candidate]) -> None:
        """Deletes any fetched copy that is not of one of these."""


class LocalRepository:
    """The models under `root`, and the `named` ones, which are model folders or single bundles."""

    def __init__(self, root: Path | None, named: Mapping[str, Path]) -> None:
        self._root = root
        self._named = named

    def scan(self) -> dict[str, Listing]:
        listings = {}
        if self._root is not None:
            try:
                folders = list(filter(_may_be_model, sorted(self._root.iterdir())))
            except OSError as error:
                raise Unavailable(f"cannot list {self._root}: {error.strerror}") from None
            listings = {folder.name: _list(folder, self._root) for folder in folders}
        listings |= {name: _list(folder, folder) for name, folder in self._named.items()}
        return {name: found for name, found in listings.items() if found.candidates != {}}

    def fetch(self, candidate: Candidate) -> None:
        """The files are in place, but must still be the ones that were seen."""
        if _stamp(candidate.folder) != candidate.stamp:
            raise Unavailable("its files are changing")

    def release(self, wanted: Collection[Candidate]) -> None:
        """There are no copies."""


def _may_be_model(entry: Path) -> bool:
    try:
        return layout.is_name(entry.name) and stat.S_ISDIR(entry.stat().st_mode)
    except FileNotFoundError:
        return False
    except OSError:  # The error is this model's, and shows when it is listed.
        return True


def _list(model_folder: Path, root: Path) -> Listing:
    try:
        if (model_folder / layout.MANIFEST).exists():
            versions = {layout.version_number(model_folder.resolve().name) or 1: model_folder}
        else:
            versions = layout.versions(model_folder)
    except OSError as error:
        return Listing(None, None, f"cannot list the model's folder: {error.strerror}")
    candidates = {n: Candidate(n, folder, root, _stamp(folder)) for n, folder in versions.items()}
    try:
        return Listing(candidates, read_config(model_folder))
    except FileError as error:
        return Listing(candidates, None, str(error))


def _stamp(folder: Path) -> Stamp:
    try:
        with os.scandir(folder) as entries:
            stats = [(entry.name, entry.stat()) for entry in entries if entry.is_file()]
    except OSError:
        return ()
    return tuple(sorted((name, s.st_size, s.st_ctime_ns, s.st_ino) for name, s in stats))

"""What is on disk. Scanning blocks, so it runs off the event loop."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from probserve_server.bundle import layout
from probserve_server.errors import FileError


@dataclass(frozen=True)
class Candidate:
    """A version's folder."""

    number: int
    folder: Path
    stamp: tuple[tuple[str, int, int, int], ...]
    """Changes whenever one of its files does."""


@dataclass(frozen=True)
class Listing:
    """One model's folder. With an `error`, nothing is known, and what serves should go on."""

    candidates: dict[int, Candidate] = field(default_factory=dict)
    error: str = ""


class Repository:
    """The models under `root`, and the `named` ones, which are model folders or single bundles."""

    def __init__(self, root: Path | None, named: Mapping[str, Path]) -> None:
        self._root = root
        self._named = named

    def scan(self) -> dict[str, Listing]:
        """Raises FileError if the repository cannot be reached."""
        folders = {}
        if self._root is not None:
            try:
                entries = sorted(self._root.iterdir())
                folders = {e.name: e for e in entries if layout.is_name(e.name) and e.is_dir()}
            except OSError as error:
                raise FileError(f"cannot list {self._root}: {error.strerror}") from None
        listings = {name: _list(folder) for name, folder in {**folders, **self._named}.items()}
        return {name: found for name, found in listings.items() if found.candidates or found.error}


def _list(model_folder: Path) -> Listing:
    try:
        if (model_folder / layout.MANIFEST).exists():
            versions = {layout.version_number(model_folder.resolve().name) or 1: model_folder}
        else:
            versions = layout.versions(model_folder)
    except OSError as error:
        return Listing(error=f"cannot list the model's folder: {error.strerror}")
    return Listing({n: Candidate(n, folder, _stamp(folder)) for n, folder in versions.items()})


def _stamp(folder: Path) -> tuple[tuple[str, int, int, int], ...]:
    try:
        stats = ((entry.name, entry.stat()) for entry in os.scandir(folder))
        return tuple(sorted((name, s.st_size, s.st_ctime_ns, s.st_ino) for name, s in stats))
    except OSError:
        return ()

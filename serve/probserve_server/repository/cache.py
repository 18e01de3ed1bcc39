"""The local copies of a bucket's versions."""

import hashlib
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from probserve_server.bundle.reading import Bundle
from probserve_server.errors import FileError
from probserve_server.repository.scratch import ScratchFolder
from probserve_server.repository.sources import Stamp

_COPY_PREFIX = "bundle-"


class Cache:
    """It has a folder of its own in `parent`, and takes over the copies of servers that have ended.

    Threads may work on different copies at once.
    """

    def __init__(self, parent: Path, max_bytes: int) -> None:
        self._scratch = ScratchFolder(parent)
        self.root = self._scratch.path
        self._max_bytes = max_bytes
        self._inherited: set[Path] = set()
        self._scratch.clear_abandoned(self._inherit)

    def place(self, stamp: Stamp) -> Path:
        """A copy is named for the objects' revisions, so a stale one is never mistaken for it."""
        return self.root / (_COPY_PREFIX + hashlib.sha256(repr(stamp).encode()).hexdigest()[:32])

    def holds(self, copy: Path) -> bool:
        if copy in self._inherited:  # A crash of the machine may have left it damaged.
            self._inherited.discard(copy)
            try:
                Bundle(copy, self._max_bytes)
            except FileError:
                shutil.rmtree(copy, ignore_errors=True)
        return copy.exists()

    @contextmanager
    def filling(self, copy: Path) -> Iterator[Path]:
        """Yields an empty folder, which becomes the copy unless there is an exception."""
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=self.root) as partial:
            yield Path(partial)
            Path(partial).rename(copy)

    def keep_only(self, copies: Collection[Path]) -> None:
        for copy in set(self.root.glob(f"{_COPY_PREFIX}*")) - set(copies):
            shutil.rmtree(copy, ignore_errors=True)

    def close(self) -> None:
        self._scratch.close()

    def _inherit(self, abandoned: Path) -> None:
        for copy in abandoned.glob(f"{_COPY_PREFIX}*"):
            with suppress(OSError):  # Another had the same copy.
                self._inherited.add(copy.rename(self.root / copy.name))

"""Folders that belong to one running server, so that the next can clear up after a killed one.

Each holds a file that its server keeps locked. The kernel drops the lock however the process ends,
and unlike a process id it means the same in every container that shares the volume.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from probserve_server.errors import SetupError

_log = logging.getLogger(__name__)

_PREFIX = "probserve-"
_LOCK = ".probserve-lock"


class ScratchFolder:
    """A new folder in `parent`, which is this process's until `close`."""

    def __init__(self, parent: Path) -> None:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            self._lock = (unnamed := self.path / f"{_LOCK}.new").open("wb")
        except OSError as error:
            raise SetupError(f"cannot keep files in {parent}: {error.strerror}") from None
        try:
            _lock(self._lock)
            unnamed.rename(self.path / _LOCK)  # Only now, so that it never looks abandoned.
        except OSError as error:
            _log.warning("no later server will clear up %s: %s", self.path, error.strerror)

    def clear_abandoned(self, salvage: Callable[[Path], None] = lambda _: None) -> None:
        """Deletes the neighbours whose servers have ended, each after a call of `salvage`."""
        for folder in set(self.path.parent.glob(f"{_PREFIX}*")) - {self.path}:
            with suppress(OSError):  # It is in use, or it is not one of these.
                if not folder.is_symlink() and folder.stat().st_uid == self.path.stat().st_uid:
                    with (folder / _LOCK).open("r+b") as file:
                        _lock(file)
                        salvage(folder)
                        _delete(folder)

    def close(self) -> None:
        """Leaves the files for the next server."""
        self._lock.close()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    folder = ScratchFolder(Path(tempfile.gettempdir()))
    folder.clear_abandoned()
    try:
        yield folder.path
    finally:
        with suppress(OSError):
            _delete(folder.path)
        folder.close()


def _lock(file: IO[bytes]) -> None:
    import fcntl  # Windows lacks it, and can still run the commands that do not serve.

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _delete(folder: Path) -> None:
    """The lock goes last, so that a deletion which is cut short is taken up again."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry)
    (folder / _LOCK).unlink()
    folder.rmdir()

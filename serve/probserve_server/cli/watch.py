"""`probserve import lm --watch`: publishes each new checkpoint of a running trainer."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from probserve_server.bundle import layout, writing
from probserve_server.bundle.manifest import source_name
from probserve_server.bundle.reading import read_manifest
from probserve_server.errors import FileError
from probserve_server.importers.sources.checkpoint import find_prefix

_log = logging.getLogger(__name__)

Stamp = tuple[Path, int]


def watch(
    source: Path, model_folder: Path, publish: Callable[[Path], None], keep: int, poll: float
) -> None:
    """Runs until SIGINT or SIGTERM, which let an import that is under way finish."""
    if not source.is_dir():
        raise FileError(f"--watch: {source} is not a folder")
    writing.check_destination(model_folder)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    published, problem = _already_published(source, model_folder), ""
    while not stop.is_set():
        try:
            if (latest := _stamp(find_prefix(source))) != published:
                publish(latest[0])
                published = latest
                if deleted := writing.prune(model_folder, keep):
                    _log.info("Deleted version %s", ", ".join(map(str, deleted)))
            problem = ""
        except (FileError, OSError) as error:
            # The trainer may be in the middle of a save, so every failure is tried again.
            if str(error) != problem:
                _log.warning("Waiting: %s", error)
            problem = str(error)
        stop.wait(poll)


def _stamp(prefix: Path) -> Stamp:
    """Changes if the trainer saves under a new name, or again under the same one."""
    files = (path for path in prefix.parent.iterdir() if prefix.name in (path.name, path.stem))
    return prefix, max((path.stat().st_mtime_ns for path in files), default=0)


def _already_published(source: Path, model_folder: Path) -> Stamp | None:
    """The present checkpoint, if an earlier run made the newest version from it."""
    with suppress(FileError, OSError, IndexError):
        newest = list(layout.versions(model_folder).values())[-1]
        prefix, written = _stamp(find_prefix(source))
        same_source = read_manifest(newest).provenance.source == source_name(prefix)
        if same_source and written <= (newest / layout.MANIFEST).stat().st_mtime_ns:
            return prefix, written
    return None

"""What is new in the folder of a running trainer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from probserve_server.bundle import layout
from probserve_server.bundle.manifest import source_name
from probserve_server.bundle.reading import read_manifest
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.lm.importing import LmOptions, import_lm
from probserve_server.importers.lm.transformer import runs
from probserve_server.importers.lm.transformer.averages import (
    Average,
    find_published,
    import_average,
)
from probserve_server.importers.lm.transformer.importing import is_transformer
from probserve_server.importers.sources.checkpoint import find_prefix

Stamp = tuple[Path, int]
"""A checkpoint and when it was written. It changes with a save under any name, old or new."""

Publish = Callable[[Callable[[], Draft]], object]


class Follower:
    def __init__(self, run: Path, options: LmOptions, model_folder: Path) -> None:
        self._run, self._options, self._model_folder = run, options, model_folder
        self._published = self._already_published()

    def publish_news(self, publish: Publish) -> bool:
        """Returns whether there was a new checkpoint. After a failure, it is still new."""
        if (latest := self._latest()) == self._published:
            return False
        checkpoint, average = latest[0], self._options.average
        if average:
            read = self._average_up_to(checkpoint, average)
        else:
            read = partial(import_lm, checkpoint, self._options)
        if read:
            publish(read)
        self._published = latest
        return read is not None

    def _latest(self) -> Stamp:
        if not (self._options.average or is_transformer(self._run)):
            prefix = find_prefix(self._run)
            parts = (p for p in prefix.parent.iterdir() if prefix.name in (p.name, p.stem))
            return prefix, max((path.stat().st_mtime_ns for path in parts), default=0)
        if not (finished := runs.finished_checkpoints(self._run, running=True)):
            raise FileError(f"{self._run} has no finished checkpoint-STEP folder")
        checkpoint = finished[max(finished)]
        return checkpoint, runs.saved_at(checkpoint)

    def _already_published(self) -> Stamp | None:
        """The latest checkpoint, if an earlier process made the newest version from it alone."""
        with suppress(FileError, OSError, IndexError):
            newest = list(layout.versions(self._model_folder).values())[-1]
            checkpoint, written = self._latest()
            is_same = read_manifest(newest).provenance.source == source_name(checkpoint)
            is_current = written <= (newest / layout.MANIFEST).stat().st_mtime_ns
            if is_same and is_current and not self._options.average:
                return checkpoint, written
        return None

    def _average_up_to(self, checkpoint: Path, average: Average) -> Callable[[], Draft] | None:
        """None if it is published already."""
        last = runs.step_of(checkpoint) or 0
        found = {step: path for step, path in runs.checkpoints(self._run).items() if step <= last}
        if carried := find_published(self._run, found, average, self._model_folder):
            found = {step: path for step, path in found.items() if step > carried.steps[-1]}
        return partial(import_average, self._run, found, average, carried) if found else None

"""Each decision, as a line of JSON. A slow or full disk loses lines, and never holds up a call."""

import itertools
import json
import logging
import os
import secrets
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from probserve_server.errors import Failure, SetupError
from probserve_server.models.calls import SAMPLE
from probserve_server.telemetry.instruments import Finished
from probserve_server.telemetry.metrics import Metrics

BUFFER_ROWS = 200_000
BUFFER_BYTES = 128 << 20

_log = logging.getLogger(__name__)
_LINES_PER_WRITE = 256
_FLUSH_SECONDS = 0.1


class _Entry(NamedTuple):
    shared: dict[str, Any]
    records: Iterable[dict[str, Any]]
    """Lazy: they are worked out on the writer's thread."""
    rows: int
    size: int


class DecisionLog:
    """`record` runs on the event loop. A thread of its own empties the buffer."""

    def __init__(self, folder: Path, file_bytes: int, files: int, metrics: Metrics) -> None:
        """Starts a new file after `file_bytes`, and keeps its last `files`, or all for 0."""
        self._run = secrets.token_hex(6)
        self._files = _RotatingFiles(folder, self._run, file_bytes, files)
        self._outcomes = {
            name: metrics.decisions.labels(name)
            for name in ("written", "buffer_full", "write_failed")
        }
        self._buffer: deque[_Entry] = deque()
        self._lock = threading.Lock()
        self._rows = self._bytes = 0
        self._numbers = itertools.count()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="decision-log", daemon=True)
        self._thread.start()

    def record(self, finished: Finished) -> None:
        call, describe = finished.call, finished.model.decisions
        if describe is None or call.method != SAMPLE or isinstance(finished.outcome, Failure):
            return
        size = call.size + sum(getattr(array, "nbytes", 0) for array in finished.outcome.values())
        if not self._reserve(finished.rows, size):
            self._outcomes["buffer_full"].inc(finished.rows)
            return
        shared = {"time": datetime.now(UTC), "model": finished.name, "version": finished.version}
        self._buffer.append(
            _Entry(shared, describe(call, dict(finished.outcome)), finished.rows, size)
        )

    def close(self, timeout: float = 5) -> None:
        self._closing.set()
        self._thread.join(timeout)

    def _reserve(self, rows: int, size: int) -> bool:
        with self._lock:
            fits = self._rows + rows <= BUFFER_ROWS and self._bytes + size <= BUFFER_BYTES
            if fits:
                self._rows += rows
                self._bytes += size
            return fits

    def _work(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_FLUSH_SECONDS)
            lines = self._lines()
            while chunk := list(itertools.islice(lines, _LINES_PER_WRITE)):
                written = self._files.write("".join(chunk).encode())
                self._outcomes["written" if written else "write_failed"].inc(len(chunk))

    def _lines(self) -> Iterable[str]:
        while self._buffer:
            entry = self._buffer.popleft()
            shared = entry.shared | {"time": entry.shared["time"].isoformat()}
            for record in entry.records:
                yield (
                    json.dumps({"id": f"{self._run}-{next(self._numbers)}", **shared, **record})
                    + "\n"
                )
            self._reserve(-entry.rows, -entry.size)


class _RotatingFiles:
    """Names hold the run's own token, so replicas can share a folder and delete only their own."""

    def __init__(self, folder: Path, run: str, file_bytes: int, files: int) -> None:
        self._folder = folder
        self._run = run
        self._file_bytes = file_bytes
        self._files = files
        self._paths: deque[Path] = deque()
        self._size = 0
        self._failing = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._rotate()
        except OSError as error:
            raise SetupError(
                f"--decision-log: cannot write to {folder}: {error.strerror}"
            ) from None

    def write(self, lines: bytes) -> bool:
        """Writes all of them or none."""
        try:
            if self._size >= self._file_bytes or not self._paths[-1].exists():
                self._rotate()
            self._append(lines)
        except OSError as error:
            if not self._failing:
                _log.error("decisions are being lost: %s", error)
            self._failing = True
        else:
            self._failing = False
        return not self._failing

    def _append(self, lines: bytes) -> None:
        try:
            with self._paths[-1].open("ab") as file:
                file.write(lines)
        except OSError:
            with suppress(OSError):  # Half a line would spoil the next one too.
                os.truncate(self._paths[-1], self._size)
            raise
        self._size += len(lines)

    def _rotate(self) -> None:
        path = self._folder / f"decisions-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{self._run}.jsonl"
        path.touch()
        self._paths.append(path)
        self._size = 0
        while 0 < self._files < len(self._paths):
            self._paths.popleft().unlink(missing_ok=True)

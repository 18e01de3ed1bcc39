"""The one checkpoint of an unfinished run."""

import os
from contextlib import suppress
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from probserve_server.errors import FileError
from probserve_server.models.calls import Array


class CheckpointFile:
    """It is replaced atomically, so a kill at any moment leaves a whole one, or none."""

    def __init__(self, path: Path, run: str) -> None:
        """`run` stands for the corpus and the settings."""
        self.path = path
        self._run = run
        self._staging = path.with_name(f"{path.name}.new")

    def load(self) -> dict[str, Array] | None:
        if not self.path.exists():
            return None
        advice = "delete it, or name another with --checkpoint, to start afresh"
        try:
            with safe_open(self.path, "numpy") as file:
                if (file.metadata() or {}).get("run") != self._run:
                    raise FileError(
                        f"{self.path} is of a run with another corpus or other settings; "
                        f"repeat those to resume it, or {advice}"
                    )
                return {name: file.get_tensor(name) for name in file.offset_keys()}
        except SafetensorError as error:
            raise FileError(f"{self.path} is damaged ({error}); {advice}") from None

    def save(self, values: dict[str, Array]) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            safetensors.numpy.save_file(values, self._staging, {"run": self._run})
            with self._staging.open("rb") as file:
                os.fsync(file.fileno())
            self._staging.replace(self.path)
        except (OSError, SafetensorError) as error:
            raise FileError(f"cannot write {self.path}: {error}") from None

    def delete(self) -> None:
        for path in (self.path, self._staging):
            with suppress(FileNotFoundError):
                path.unlink()

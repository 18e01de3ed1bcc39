"""A training run: a folder with a `checkpoint-STEP` folder for each save."""

import re
import time
from pathlib import Path

from probserve_server.importers.lm.transformer import files

_NAME = re.compile(r"checkpoint-([0-9]{1,18})")
_TRAINER_STATE = "trainer_state.json"

QUIET_SECONDS = 2.0
"""How long a trainer that marks no save as finished must have left one alone."""


def step_of(folder: Path) -> int | None:
    found = _NAME.fullmatch(files.absolute(folder).name)
    return int(found[1]) if found else None


def checkpoints(run: Path) -> dict[int, Path]:
    """By step, in rising order."""
    found = ((step_of(entry), entry) for entry in run.glob("checkpoint-*") if entry.is_dir())
    return dict(sorted((step, entry) for step, entry in found if step is not None))


def finished_checkpoints(run: Path, running: bool = False) -> dict[int, Path]:
    """All but the latest, if that is still being saved."""
    found = checkpoints(run)
    if found and _is_being_saved(list(found.values()), running):
        found.popitem()
    return found


def saved_at(checkpoint: Path) -> int:
    """When its weights were last written, in nanoseconds."""
    return max((path.stat().st_mtime_ns for path in checkpoint.glob("*.safetensors")), default=0)


def _is_being_saved(saves: list[Path], running: bool) -> bool:
    # The Trainer of transformers writes its state last.
    marked = [(save / _TRAINER_STATE).exists() for save in saves[-2:]]
    if any(marked):
        return not marked[-1]
    written = (path.stat().st_mtime for path in (saves[-1], *saves[-1].iterdir()))
    return running and any(abs(time.time() - moment) < QUIET_SECONDS for moment in written)

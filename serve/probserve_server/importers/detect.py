"""Sources that say enough about themselves to be imported with no options."""

from pathlib import Path

from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers import checkpoint, lm, mixture


def import_any(source: Path) -> Draft:
    if checkpoint.is_checkpoint(source):
        with checkpoint.open_checkpoint(source) as opened:
            is_lm = lm.is_lm(opened)
        if is_lm:
            return lm.import_lm(source)
        raise FileError(
            f"{source} is a checkpoint that does not describe itself; "
            "if it is a policy, run `probserve import policy` with its --activation first"
        )
    if not source.exists():
        raise FileError(f"{source} does not exist")
    if source.is_dir() and not (source / mixture.RESULT_FILE).exists():
        raise FileError(f"{source} holds no bundle, checkpoint or {mixture.RESULT_FILE}")
    return mixture.import_mixture(source)

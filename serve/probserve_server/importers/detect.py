"""Sources that say enough about themselves to be imported with no options."""

from pathlib import Path

from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers import lm
from probserve_server.importers.mixture.importing import import_mixture
from probserve_server.importers.policy.importing import import_policy
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.sources import checkpoint
from probserve_server.importers.sources.formats import MIXTURES, Format, identify


def import_any(path: Path) -> Draft:
    source = identify(path)
    if source.format is Format.CHECKPOINT:
        return _import_checkpoint(path)
    if source.format in MIXTURES:
        return import_mixture(source.path)
    try:
        return import_policy(source.path, PolicyOptions())
    except NeedsFlag as error:
        raise NeedsFlag(f"{error}. Use `probserve import policy` for that") from None


def _import_checkpoint(path: Path) -> Draft:
    with checkpoint.open_checkpoint(path) as opened:
        is_lm = lm.is_lm(opened)
    if is_lm:
        return lm.import_lm(path)
    raise FileError(
        f"{path} is a checkpoint that does not describe itself; "
        "if it is a policy, run `probserve import policy` with its --activation first"
    )

"""Names and places in a repository."""

import re
from pathlib import Path

from probserve_server.errors import FileError

MAX_BUNDLE_BYTES = 64 << 30

MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"

# One path component that is neither hidden nor `..`, and has no colon to confuse `name:3`.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"
_VERSION = re.compile(r"[1-9][0-9]{0,17}")


def is_name(text: str) -> bool:
    return re.fullmatch(NAME_PATTERN, text) is not None


def check_name(text: str) -> str:
    if not is_name(text):
        raise FileError(
            f"{text!r} cannot name a model: use up to 128 letters, digits, '_', '.' and '-', "
            "starting with a letter or digit"
        )
    return text


def version_number(text: str) -> int | None:
    return int(text) if _VERSION.fullmatch(text) else None


def versions(model_folder: Path) -> dict[int, Path]:
    """The entries of `model_folder` that are named as versions, in rising order."""
    found = ((version_number(entry.name), entry) for entry in model_folder.iterdir())
    return dict(sorted((number, entry) for number, entry in found if number is not None))

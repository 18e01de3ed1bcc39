"""The files of a Hugging Face folder: their names, and reading the small ones."""

import json
import os
from pathlib import Path
from typing import Any

from probserve_server.errors import FileError
from probserve_server.importers.sources.formats import refuse_lfs_pointer

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
VOCABULARY = "vocab.json"
MERGES = "merges.txt"


def absolute(folder: Path) -> Path:
    """With a name of its own, even if it was given as `.` or `..`."""
    return Path(os.path.normpath(folder.absolute()))


def read_bytes(path: Path) -> bytes:
    try:
        refuse_lfs_pointer(path)
        return path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is cut short, or is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise FileError(f"{path} does not hold a JSON object")
    return content


def read_optional_json(path: Path) -> dict[str, Any]:
    """A link that leads nowhere, as in a copy of the hub's cache, is no absent file."""
    return read_json(path) if os.path.lexists(path) else {}

"""The files of a Hugging Face folder: their names, and reading the small ones."""

import json
from pathlib import Path
from typing import Any

from probserve_server.errors import FileError
from probserve_server.importers.sources.formats import refuse_lfs_pointer

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"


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

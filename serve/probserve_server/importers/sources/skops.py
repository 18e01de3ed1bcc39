"""Reading a skops file into the same data and inert records that a pickle gives."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.inert import Instance


def read_skops(path: Path) -> object:
    archive = Archive(path)
    return _value(json.loads(archive.read("schema.json")), archive)


def _value(node: dict[str, Any], archive: Archive) -> Any:
    loader, content = node["__loader__"], node.get("content")
    name = f"{node['__module__']}.{node['__class__']}"
    if loader == "JsonNode":
        return json.loads(node["content"])
    if loader == "NdArrayNode" and node["type"] == "numpy":
        return np.load(io.BytesIO(archive.read(node["file"])), allow_pickle=False)[()]
    if loader in ("ListNode", "TupleNode", "NdArrayNode"):
        return [_value(item, archive) for item in node["content"]]
    if loader == "DictNode":
        return {key: _value(item, archive) for key, item in node["content"].items()}
    if loader == "ObjectNode" and content is not None:
        return Instance(name, state=_value(content, archive))
    return Instance(name)

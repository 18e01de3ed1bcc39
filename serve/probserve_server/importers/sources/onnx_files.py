"""An ONNX file's graph as plain records and arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from probserve_server.errors import FileError, SetupError
from probserve_server.importers.sources.archives import MAX_BYTES
from probserve_server.importers.sources.formats import refuse_lfs_pointer
from probserve_server.models.calls import Array

if TYPE_CHECKING:
    import onnx

_STANDARD_DOMAINS = ("", "ai.onnx")
_FIRST_OPSET = 7  # Before it, broadcasting followed other rules than NumPy's.


@dataclass(frozen=True)
class Node:
    op: str
    name: str
    inputs: tuple[str, ...]
    """An optional input that is left out has the name ""."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    """Tensors are arrays, and the `to` of a Cast is a NumPy type."""

    def __str__(self) -> str:
        return f"{self.op} (at {self.name})"


@dataclass(frozen=True)
class Graph:
    path: Path
    opset: int
    inputs: dict[str, tuple[int | None, ...]]
    """Each one's shape. An axis whose size may vary has None."""
    outputs: list[str]
    nodes: list[Node]
    """Each comes after those that make its inputs."""
    weights: dict[str, Array]


def read_graph(path: Path) -> Graph:
    model = _parse(path)
    versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not (versions and model.graph.output):
        raise FileError(f"{path} is cut short or damaged: it has no graph, or no opset")
    if versions[0] < _FIRST_OPSET:
        raise FileError(f"opset {versions[0]} is not supported; export it with a later one")
    weights = {tensor.name: _array(tensor, path) for tensor in model.graph.initializer}
    inputs = {
        entry.name: tuple(axis.dim_value or None for axis in entry.type.tensor_type.shape.dim)
        for entry in model.graph.input
        if entry.name not in weights
    }
    outputs = [entry.name for entry in model.graph.output]
    nodes = [_node(node, path) for node in model.graph.node]
    return Graph(path, versions[0], inputs, outputs, nodes, weights)


def _parse(path: Path) -> "onnx.ModelProto":
    try:
        import onnx
    except ImportError:
        raise SetupError(f"{path} needs the `onnx` extra: pip install '.[onnx]'") from None
    if path.stat().st_size > MAX_BYTES:
        raise FileError(f"{path} has more than {MAX_BYTES:,} bytes, which no dense policy has")
    content = path.read_bytes()
    try:
        return onnx.load_model_from_string(content)
    except Exception:  # It is protobuf's DecodeError, and importers keep clear of protobuf.
        raise FileError(f"{path} is cut short or damaged: it cannot be parsed as ONNX") from None


def _node(node: "onnx.NodeProto", path: Path) -> Node:
    from onnx import TensorProto, helper

    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    for name, value in attributes.items():
        if isinstance(value, TensorProto):
            attributes[name] = _array(value, path)
    op = node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    if op == "Cast":
        attributes["to"] = np.dtype(helper.tensor_dtype_to_np_dtype(attributes["to"]))
    return Node(op, node.name or node.output[0], tuple(node.input), tuple(node.output), attributes)


def _array(tensor: "onnx.TensorProto", model: Path) -> Array:
    from onnx import numpy_helper

    if tensor.data_location == tensor.EXTERNAL:
        tensor.raw_data = _external({x.key: x.value for x in tensor.external_data}, model)
        tensor.data_location = tensor.DEFAULT
    return numpy_helper.to_array(tensor)


def _external(place: dict[str, str], model: Path) -> bytes:
    path = model.parent / place["location"]
    # In Hugging Face's cache, both files are links into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    if not any(map(path.resolve().is_relative_to, folders)):
        raise FileError(f"its weights are in {place['location']!r}, which is outside its folder")
    if not path.is_file():
        raise FileError(f"its weights are in {path}, which is missing; keep the two files together")
    refuse_lfs_pointer(path)
    start, size = int(place.get("offset", 0)), path.stat().st_size
    length = int(place.get("length", size - start))
    if min(start, length) < 0 or start + length > size:
        raise FileError(f"its weights are in {path}, which is cut short or damaged")
    if start + length > MAX_BYTES:
        raise FileError(f"its weights take more than {MAX_BYTES:,} bytes, as no dense policy's do")
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)

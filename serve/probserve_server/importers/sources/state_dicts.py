"""The tensors of a PyTorch or safetensors file by name, however deeply they were nested."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from probserve_server.errors import FileError
from probserve_server.importers.sources import torch_files
from probserve_server.importers.sources.formats import Format, Source
from probserve_server.importers.sources.inert import Instance
from probserve_server.importers.sources.torch_files import Tensor
from probserve_server.models.calls import Array

# DataParallel and torch.compile each put a model inside a module of their own.
_WRAPPERS = ("module", "_orig_mod")
_SAFETENSORS_FLOATS = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}


@dataclass(frozen=True)
class StateDict:
    source: Source
    tensors: dict[str, Tensor]
    groups: dict[str, str]
    """For each tensor, where in the file its own state dict lies, such as `actor` or `0`."""
    objects: list[str] = field(default_factory=list)
    """The names of foreign objects, and of lists of numbers."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tensor.shape for name, tensor in self.tensors.items()}

    def weight(self, name: str) -> Array:
        """A tensor of any float type, as float64."""
        array = self.tensors[name].read()
        if "float" not in array.dtype.name:
            raise FileError(f"{name} is {array.dtype.name}; expected floats")
        with np.errstate(invalid="ignore"):
            return array.astype(np.float64)


def load(source: Source) -> object:
    """What was saved, with no tensor read yet."""
    if source.format is Format.SAFETENSORS:
        return _safetensors(source.path)
    return torch_files.load(source.path, str(source.path))


def flatten(source: Source, saved: object) -> StateDict:
    """A name starts with its group, unless that is the only one with layers in it."""
    leaves = list(_leaves({"": saved}, "", set()))
    found = [(group, key, leaf) for group, key, leaf in leaves if isinstance(leaf, Tensor)]
    layered = {group for group, key, leaf in found if "weight" in key and len(leaf.shape) > 1}
    tensors, groups = {}, {}
    for group, key, leaf in found:
        name = unwrapped(key if layered == {group} else _joined(group, key))
        name = f"linear.{name}" if name in ("weight", "bias") else name  # A lone nn.Linear.
        if name in tensors:
            raise FileError(f"two tensors have the name {name}; save the policy's state dict alone")
        tensors[name], groups[name] = leaf, group
    objects = [_joined(group, key) for group, key, leaf in leaves if leaf is None]
    return StateDict(source, tensors, groups, objects)


def unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS) or name


def _joined(group: str, key: str) -> str:
    return f"{group}.{key}" if group else key


def _leaves(value: Any, group: str, seen: set[int]) -> Iterator[tuple[str, str, Tensor | None]]:
    """Each tensor, and None for each object, with its group and key. Optimisers are left out."""
    is_mapping = isinstance(value, dict)
    if id(value) in seen or (is_mapping and "param_groups" in value):
        return
    seen.add(id(value))
    for key, item in value.items() if is_mapping else enumerate(value):
        name = _joined(group, str(key))
        if tensor := _as_tensor(name, item):
            yield group, str(key), tensor
        elif isinstance(item, Instance):
            _refuse_module(item)
            yield group, str(key), None
        elif isinstance(item, list) and item and isinstance(item[0], float):
            yield group, str(key), None
        elif isinstance(item, dict | list | tuple):
            yield from _leaves(item, name, seen)


def _as_tensor(name: str, item: object) -> Tensor | None:
    if isinstance(item, np.ndarray):
        return Tensor(item.shape, item.dtype.name, item.copy)
    return item if isinstance(item, Tensor) else torch_files.tensor(name, item)


def _refuse_module(item: Instance) -> None:
    if "_modules" in item.attributes and not item.name.startswith("torch.nn.modules.loss."):
        raise FileError(
            f"a whole pickled module ({item.name}) is not supported, since what it computes is "
            "code; save it with `torch.save(model.state_dict(), path)`, or export it to ONNX"
        )


def _safetensors(path: Path) -> dict[str, Tensor]:
    tensors = {}
    with _opened(path) as file:
        for name in file.offset_keys():
            header = file.get_slice(name)
            dtype = _SAFETENSORS_FLOATS.get(header.get_dtype(), header.get_dtype())
            tensors[name] = Tensor(
                tuple(header.get_shape()), dtype, partial(_read, path, name, dtype)
            )
    return tensors


def _read(path: Path, name: str, dtype: str) -> Array:
    if "float" not in dtype:
        raise FileError(f"{name} is {dtype}; expected floats of 16 bits or more")
    with _opened(path) as file:
        return np.asarray(file.get_tensor(name))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # A mapped file that a trainer cuts short would end the process.
        with safe_open(path, "numpy", backend="pread") as file:
            yield file
    except SafetensorError as error:
        raise FileError(f"{path} is cut short or damaged ({error})") from None

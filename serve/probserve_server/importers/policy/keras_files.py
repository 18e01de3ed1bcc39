"""Keras' files as data: `.keras`, the older `.h5`, and `.weights.h5`. Keras itself is not used."""

import io
import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.errors import FileError
from probserve_server.importers.policy.variables import Variables
from probserve_server.importers.sources.archives import MAX_BYTES, Archive
from probserve_server.importers.sources.formats import Format, Source
from probserve_server.models.calls import Array


@dataclass(frozen=True)
class Place:
    """Where a layer's weights are."""

    group: str = ""
    """In a `.keras` file, layers are filed by class and position, as in `/layers/dense_1`."""
    names: tuple[str, ...] = ()
    """In an `.h5` file, by name: the layer's, after those of the models around it."""


@dataclass(frozen=True)
class KerasFile:
    source: Source
    config: dict[str, Any] | None
    """The model's layers, if the file has them."""
    optimizer: dict[str, Any]
    """The optimiser's settings."""
    groups: dict[str, dict[str, Array]]
    """The arrays under each group that lists some, in order."""

    @property
    def provenance(self) -> Provenance:
        state = self.optimizer_state()
        step = int(state[0]) if state and state[0].dtype.kind in "iu" else None
        path, format_name = self.source.path, self.source.format.value
        return Provenance(source=source_name(path), format=format_name, step=step)

    def weights(self, place: Place) -> list[Array]:
        if self.source.format is Format.KERAS:
            return list(self.groups.get(f"{place.group}/vars", {}).values())
        arrays = self.groups.get(f"/model_weights/{place.names[0]}", {})
        scope = f"/{place.names[-1]}/" if len(place.names) > 1 else ""
        return [array for name, array in arrays.items() if scope in f"/{name}"]

    def optimizer_state(self) -> list[Array]:
        state = self.groups.get("/optimizer/vars") or self.groups.get("/optimizer_weights", {})
        return list(state.values())

    def variables(self) -> Variables:
        """For a file of weights alone. Each layer must look like a dense one."""
        arrays: dict[str, Array] = {}
        for group, members in self.groups.items():
            name = group.removesuffix("/vars").replace("/layers/", "/").strip("/")
            if not members or re.search(r"(^|/)(optimizer|metrics|seed_generator)", name):
                continue
            other_class = re.search(r"/layers/(?!dense(_\d+)?/)\w+/vars$", group)
            if other_class or [array.ndim for array in members.values()] not in ([2], [2, 1]):
                raise FileError(f"the layer {name} is no dense layer, so it is not supported")
            arrays.update(zip((f"{name}/kernel", f"{name}/bias"), members.values(), strict=False))
        shapes = {name: array.shape for name, array in arrays.items()}
        return Variables(self.source.path, self.provenance, shapes, arrays.__getitem__)


def read_keras(source: Source) -> KerasFile:
    if source.format is Format.KERAS:
        archive = Archive(source.path)
        config = json.loads(archive.read("config.json"))
        optimizer = (config.get("compile_config") or {}).get("optimizer")
        _, groups = _read_hdf5(archive.read("model.weights.h5"))
    else:
        attributes, groups = _read_hdf5(source.path.read_bytes())
        config = json.loads(attributes.get("model_config", "null"))
        optimizer = json.loads(attributes.get("training_config", "{}")).get("optimizer_config")
    settings = optimizer.get("config", {}) if isinstance(optimizer, dict) else {}
    return KerasFile(source, config, settings, groups)


def _read_hdf5(content: bytes) -> tuple[dict[str, Any], dict[str, dict[str, Array]]]:
    import h5py

    nodes: dict[str, Any] = {}
    try:
        with h5py.File(io.BytesIO(content)) as file:
            file.visititems(nodes.__setitem__)  # It follows no link to another file.
            members = {name: _members(name, node) for name, node in nodes.items()}
            return dict(file.attrs), {
                f"/{group}": {name: _array(nodes[f"{group}/{name}"]) for name in names}
                for group, names in members.items()
                if names
            }
    except (OSError, RuntimeError) as error:
        raise FileError(f"its HDF5 data is damaged or cut short ({error})") from None


def _members(name: str, node: Any) -> list[str]:
    if name.rpartition("/")[2] == "vars":
        return sorted(node, key=lambda member: (len(member), member))
    listed = node.attrs.get("weight_names", ())
    return [member.decode() if isinstance(member, bytes) else member for member in listed]


def _array(dataset: Any) -> Array:
    if dataset.external or dataset.is_virtual:
        raise FileError(f"{dataset.name} is stored in another file, which is not supported")
    if dataset.nbytes > MAX_BYTES:
        raise FileError(f"{dataset.name} expands to more than {MAX_BYTES:,} bytes")
    return np.asarray(dataset[()])

"""The table of model kinds. A new kind is one folder and one entry here."""

import pkgutil
from typing import TYPE_CHECKING

from probserve_server.bundle.reading import Bundle
from probserve_server.errors import FileError
from probserve_server.models.base import KV_CACHE_BYTES, Model, Spec
from probserve_server.models.table.spec import TABLE, TableSpec

if TYPE_CHECKING:
    from probserve_server.compute.devices import Device

# Each names the kind's (architecture, model) classes. They are named, not imported, so that
# describing a bundle does not start TensorFlow.
KINDS = {
    "lm": (f"{__package__}.lm.lstm.spec:LstmSpec", f"{__package__}.lm.lstm.model:LstmModel"),
    "mixture": (f"{__package__}.mixture.spec:MixtureSpec", f"{__package__}.mixture.model:Mixture"),
    "policy": (f"{__package__}.policy.spec:PolicySpec", f"{__package__}.policy.model:Policy"),
}

# A kind's further architectures, by the `network` that each names in its manifest.
_NETWORKS = {
    ("lm", "transformer"): (
        f"{__package__}.lm.transformer.spec:TransformerSpec",
        f"{__package__}.lm.transformer.model:TransformerModel",
    ),
}


def _classes(bundle: Bundle) -> tuple[str, str]:
    kind, network = bundle.manifest.kind, str(bundle.manifest.architecture.get("network"))
    return _NETWORKS.get((kind, network), KINDS[kind])


def read_spec(bundle: Bundle) -> Spec:
    """A model's architecture, or a feature table's contents."""
    kind = bundle.manifest.kind
    if kind == TABLE:
        return bundle.architecture(TableSpec)
    if kind not in KINDS:
        known = ", ".join([*KINDS, TABLE])
        raise FileError(f"unknown model kind {kind!r}; this release serves {known}")
    spec: Spec = bundle.architecture(pkgutil.resolve_name(_classes(bundle)[0]))
    return spec


def load_model(bundle: Bundle, device: "Device", cache_bytes: int = KV_CACHE_BYTES) -> Model:
    """Puts the bundle's weights on `device`, and warms every program."""
    from probserve_server.compute.graph import Graph

    spec = read_spec(bundle)
    graph = Graph(device, cache_bytes)
    try:
        with graph.building():
            model: Model = pkgutil.resolve_name(_classes(bundle)[1])(spec, bundle, graph)
        with graph.warming():
            model.warm_up()
    except BaseException:
        graph.close()
        raise
    return model

"""A Keras model's configuration as the layers that lead to each of its outputs."""

import collections
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from probserve_server.errors import FileError
from probserve_server.importers.policy.keras.files import Place

Config = dict[str, Any]

_MODELS = ("Sequential", "Functional", "Model")
WEIGHT_NORM = "WeightNormalization"


@dataclass(frozen=True)
class Layer:
    kind: str
    name: str
    place: Place
    trainable: bool = field(compare=False)
    settings: Config = field(compare=False)

    @property
    def precision(self) -> str:
        """The name of its dtype policy, such as `mixed_float16`."""
        policy = self.settings.get("dtype")
        name = policy["config"].get("name") if isinstance(policy, dict) else policy
        return str(name or "float32")

    def unsupported(self, feature: str = "") -> FileError:
        return FileError(f"the layer {self.name!r} ({self.kind}{feature}) is not supported")


Route = tuple[Layer, ...]


@dataclass(frozen=True)
class Graph:
    layers: list[Layer]
    """In the order of the model's variables."""
    routes: list[Route]
    """One for each output."""


def read_graph(config: Config) -> Graph:
    if class_kind(config) not in _MODELS or "layers" not in config["config"]:
        raise FileError(
            f"the model is of the class {config['class_name']}, whose layers are joined by code "
            "that is not run; save it with `save_weights` or `tf.train.Checkpoint`, and import that"
        )
    return _graph(config, Place(), trainable=True)


def class_kind(config: Config) -> str:
    """A class of the user's own has its module in front, even if it has the name of a Keras one."""
    name: str = config["class_name"].rpartition(">")[2]
    # An `.h5` file records no modules, and a `.keras` file gives the training script's as null.
    module = config.get("module", "custom" if ">" in config["class_name"] else "keras")
    module = module or "__main__"
    is_known = module.partition(".")[0] in ("keras", "tf_keras") or name == WEIGHT_NORM
    return name if is_known else f"{module}.{name}"


def _graph(config: Config, place: Place, trainable: bool) -> Graph:
    settings = config["config"]
    trainable = trainable and settings.get("trainable", True)
    if "layers" not in settings or class_kind(config) not in _MODELS:
        layer = Layer(class_kind(config), settings["name"], place, trainable, settings)
        return Graph([layer], [(layer,)])
    parts = {
        part["config"]["name"]: (part, _graph(part, inner, trainable))
        for part, inner in _places(settings["layers"], place)
    }
    layers = [layer for _, graph in parts.values() for layer in graph.layers]
    if class_kind(config) == "Sequential":
        route: Route = ()
        for _, graph in parts.values():
            (only,) = graph.routes
            route += only
        return Graph(layers, [route])
    if len(inputs := list(_references(settings["input_layers"]))) != 1:
        raise FileError(f"a model with {len(inputs)} inputs is not supported")
    return Graph(layers, [_route(parts, *end) for end in _references(settings["output_layers"])])


def _places(layers: list[Config], model: Place) -> Iterator[tuple[Config, Place]]:
    counts: collections.Counter[str] = collections.Counter()
    for layer in layers:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", layer["class_name"].rpartition(">")[2]).lower()
        group = f"{words}_{counts[words]}" if counts[words] else words
        counts[words] += 1
        yield layer, Place(f"{model.group}/layers/{group}", (*model.names, layer["config"]["name"]))


def _route(parts: dict[str, tuple[Config, Graph]], name: str, output: int) -> Route:
    config, graph = parts[name]
    calls = config["inbound_nodes"]
    sources = list(_references(calls))
    if len(calls) > 1:
        raise graph.layers[0].unsupported(", used more than once")
    if len(sources) > 1:
        raise graph.layers[0].unsupported(", with several inputs")
    if calls and _keywords(calls[0]).get("training"):
        raise graph.layers[0].unsupported(", always in training mode")
    if calls and _keywords(calls[0]).get("mask") is not None:
        raise graph.layers[0].unsupported(", with a mask")
    return (_route(parts, *sources[0]) if sources else ()) + graph.routes[output]


def _keywords(call: Any) -> Config:
    keywords = call["kwargs"] if isinstance(call, dict) else call[0][-1]  # The second is Keras 2's.
    return keywords if isinstance(keywords, dict) else {}


def _references(value: Any) -> Iterator[tuple[str, int]]:
    """The layer and output of each [layer, call, output] in a nest of lists and mappings."""
    if isinstance(value, list) and [type(item) for item in value[:3]] == [str, int, int]:
        yield value[0], value[2]
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)

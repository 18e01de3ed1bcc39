"""A file's weights by name, with their moving averages, where nothing describes the network."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from probserve_server.bundle.manifest import Provenance
from probserve_server.errors import FileError
from probserve_server.importers.policy import optimiser_averages, shadows
from probserve_server.importers.policy.object_graph import read_objects
from probserve_server.importers.sources.checkpoint import Checkpoint
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Variables:
    path: Path
    provenance: Provenance
    shapes: dict[str, tuple[int, ...]]
    read: Callable[[str], Array]
    """Takes a variable's name, or a value of `averages`."""
    averages: dict[str, str] = field(default_factory=dict)
    unpaired: Sequence[str] = ()
    """Averages whose variable is not known."""
    labels: dict[str, str] = field(default_factory=dict)
    """Of an object checkpoint: the name that the program gave each variable."""
    in_optimiser: frozenset[str] = frozenset()
    """The variables whose average an optimiser keeps."""
    weightless: dict[str, str] = field(default_factory=dict)
    """Keras layers that have no weights, each with its kind, or "" if the file does not say."""
    raw_by_default: bool = False
    """For TensorFlow 1, where an average may be no more than a trainer's target network."""

    def choose_averages(self, layers: Sequence[Sequence[str]], wanted: str | None) -> list[str]:
        """Which variables of these layers to replace by their averages."""
        used = {name for layer in layers for name in layer}
        if wanted is None and self.raw_by_default and used & self.averages.keys():
            _log.warning("%s has moving averages, which --weights ema would use", self.path)
        if wanted == "raw" or (wanted is None and self.raw_by_default):
            return []
        shapes = {self.shapes[name] for name in used - self.averages.keys()}
        if doubtful := [name for name in self.unpaired if self.read(name).shape in shapes]:
            raise FileError(
                f"{doubtful[0]} looks like a moving average, but of which variable is not clear; "
                "add --weights raw, or save a copy of the model that holds the averages"
            )
        for layer in layers:
            absent = [name for name in layer if name not in self.averages]
            if 0 < len(absent) < len(layer):
                raise FileError(
                    f"{absent[0]} has no moving average, though the rest of its layer has; "
                    "add --weights raw"
                )
        if wanted == "ema" and not used & self.averages.keys():
            raise FileError(f"--weights ema: {self.path} has no moving averages of these layers")
        kept = used & self.in_optimiser
        pairs = ((self.read(name), self.read(self.averages[name])) for name in kept)
        optimiser_averages.require_choice(pairs, wanted)
        return sorted(used & self.averages.keys())


def infer_precision(types: Iterable[str], scales_loss: bool) -> str | None:
    """From the weights' types. Keras scales the loss for `mixed_float16`, and for nothing else."""
    return "mixed_float16" if scales_loss else ", ".join(sorted({*types} - {"float32"})) or None


def checkpoint_variables(checkpoint: Checkpoint) -> Variables:
    graph = checkpoint.object_graph()
    if graph is None:
        pairs = shadows.pair_by_suffix(checkpoint.shapes)
        origin = checkpoint.prefix, checkpoint.provenance()
        return Variables(*origin, checkpoint.shapes, checkpoint.weight, pairs, raw_by_default=True)
    objects = read_objects(graph)
    found = [v for v in objects.variables if "float" in checkpoint.types.get(v.key, "")]
    keys = {v.name: v.key for v in found}
    labels = {v.name: v.label for v in found}
    shapes = {name: checkpoint.shapes[key] for name, key in keys.items()}

    def read(name: str) -> Array:
        return checkpoint.weight(keys.get(name, name))

    averages = {v.name: v.average for v in found if v.average}
    if not any(read(key).any() for key in averages.values()):
        averages = {}  # Keras 3 keeps zeros until the first step.
    kept = shadows.find_shadows(labels)
    pairs = shadows.pair_shadows(kept, labels, shapes, read)
    types = [checkpoint.types[key] for name, key in keys.items() if shapes[name]]
    return Variables(
        checkpoint.prefix,
        checkpoint.provenance(precision=infer_precision(types, objects.scales_loss)),
        {name: shape for name, shape in sorted(shapes.items()) if name not in kept},
        read,
        averages | pairs,
        [name for name in kept if name not in pairs.values()],
        labels,
        frozenset(averages.keys() - pairs.keys()),
        dict.fromkeys(objects.weightless, ""),
    )

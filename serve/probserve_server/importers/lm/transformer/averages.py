"""An average of a run's checkpoints, made a tensor at a time."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from probserve_server.bundle import layout
from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.reading import Bundle, read_manifest
from probserve_server.bundle.streams import TensorStream
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer import files
from probserve_server.importers.lm.transformer.folders import SavedModel, read_folder
from probserve_server.importers.lm.transformer.runs import saved_at
from probserve_server.models.lm.transformer.spec import TOKENIZER, TransformerSpec

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Average:
    decay: float | None
    """Without one, every checkpoint counts the same."""

    @classmethod
    def parse(cls, value: object) -> "Average":
        if value == "mean":
            return cls(None)
        with suppress(ValueError):
            if 0 <= (decay := float(str(value))) < 1:
                return cls(decay)
        raise ValueError(f"got {value!r}; expected mean, or a decay from 0 to below 1, such as 0.9")

    def share(self, count: int) -> float:
        """Of the checkpoint that brings the average to `count` of them."""
        return 1 / count if self.decay is None else 1 - self.decay

    def __str__(self) -> str:
        return "mean" if self.decay is None else f"decay {self.decay}"


@dataclass(frozen=True)
class Published:
    """An average that is a model's version already."""

    folder: Path
    steps: tuple[int, ...]

    def read(self) -> SavedModel:
        bundle = Bundle(self.folder)
        spec = bundle.architecture(TransformerSpec)
        shapes = spec.tensor_shapes()
        tensors = TensorStream(shapes, lambda name: bundle.weight(name, np.float32, *shapes[name]))
        return SavedModel(spec, bundle.asset(TOKENIZER), tensors)


def import_average(
    run: Path, checkpoints: Mapping[int, Path], average: Average, carried: Published | None = None
) -> Draft:
    """`checkpoints` are in rising order, and all later than those in `carried`."""
    first, *later = checkpoints.values()
    earliest = carried.read() if carried else read_folder(first)
    streams, latest = [earliest.tensors], earliest
    for folder in checkpoints.values() if carried else later:
        latest = read_folder(folder)
        if difference := _difference(earliest, latest):
            other = carried.folder if carried else first
            raise FileError(f"{folder} cannot be averaged with {other}: {difference}")
        streams.append(latest.tensors)
    steps = (*(carried.steps if carried else ()), *checkpoints)
    shares = [
        average.share(count + 1) for count in range(len(steps) - len(streams) + 1, len(steps))
    ]
    tensors = TensorStream(earliest.tensors.shapes, lambda name: _blend(name, streams, shares))
    return replace(latest, tensors=tensors).draft(
        _run_name(run),
        step=steps[-1],
        weights="mean" if average.decay is None else "ema",
        averaged=_label(average),
        averaged_steps=steps,
    )


def find_published(
    run: Path, checkpoints: Mapping[int, Path], average: Average, model_folder: Path
) -> Published | None:
    """The model's latest average of this run, unless the run has since been taken back."""
    for folder in reversed(layout.versions(model_folder).values()) if model_folder.exists() else ():
        steps = _averaged_steps(read_manifest(folder).provenance, run, average)
        if not steps:
            continue
        written = (folder / layout.MANIFEST).stat().st_mtime_ns
        for step, checkpoint in checkpoints.items():
            if step <= steps[-1] and (step not in steps or saved_at(checkpoint) > written):
                _log.warning("Starting a new average: %s was saved after %s", checkpoint, folder)
                return None
        return Published(folder, steps)
    return None


def _averaged_steps(origin: Provenance, run: Path, average: Average) -> tuple[int, ...] | None:
    is_same = (origin.source, origin.averaged) == (_run_name(run), _label(average))
    return origin.averaged_steps if is_same else None


def _run_name(run: Path) -> str:
    return source_name(files.absolute(run))


def _label(average: Average) -> tuple[str]:
    return (f"all tensors ({average})",)


def _difference(one: SavedModel, other: SavedModel) -> str | None:
    for name, value in other.spec:
        if value != (before := getattr(one.spec, name)):
            values = "" if isinstance(value, tuple) else f" ({value} and {before})"
            return f"their architectures differ in {name}{values}"
    return None if one.tokenizer == other.tokenizer else "their tokenizers differ"


def _blend(
    name: str, streams: Sequence[TensorStream], shares: Sequence[float]
) -> NDArray[np.float32]:
    total = streams[0].read(name).astype(np.float64)
    for stream, share in zip(streams[1:], shares, strict=True):
        total *= 1 - share
        total += np.multiply(stream.read(name), share, dtype=np.float64)
    return total.astype(np.float32)

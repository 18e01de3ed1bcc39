"""A policy's observation statistics, from JSON, `.npz` or Stable-Baselines' pickles."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probserve_server.bundle import manifest
from probserve_server.errors import FileError
from probserve_server.importers.sources.faults import reading
from probserve_server.importers.sources.inert import Instance, full_name, short_name
from probserve_server.importers.sources.pickles import is_pickle, read_pickle
from probserve_server.models.calls import Array
from probserve_server.models.policy.encoders.specs import NormalizationSpec
from probserve_server.readers.arrays import finite_numbers, is_zip, read_npz
from probserve_server.readers.text import read_json

_log = logging.getLogger(__name__)

# Stable-Baselines uses these and does not store them.
_DEFAULTS = {"epsilon": 1e-8, "clip": 10.0}
_SYNONYMS = {"eps": "epsilon", "clip_obs": "clip", "clipob": "clip", "clip_max": "clip"}
_BASELINES = ("stable_baselines3.", "stable_baselines.", "baselines.")


@dataclass(frozen=True)
class Statistics:
    spec: NormalizationSpec
    mean: Array
    variance: Array

    def tensors(self) -> dict[str, Array]:
        return {"observation.mean": self.mean, "observation.variance": self.variance}


def read_normalization(path: Path, width: int) -> Statistics | None:
    """None, with a warning, if the file itself says that observations were not normalised."""
    if is_zip(path):
        return _statistics(path, read_npz(path, "mean", "var", *_DEFAULTS, *_SYNONYMS), width)
    if not is_pickle(path):
        return _statistics(path, read_json(path), width)
    with reading(path, "a file of statistics"):
        data = _unpack(read_pickle(path))
    if data is None:
        _log.warning("%s is NOT used: it shows that observations were not normalised", path)
        return None
    return _statistics(path, data, width)


def _unpack(value: object) -> Any:
    if not isinstance(value, Instance):
        return value
    is_baselines = value.name.startswith(_BASELINES)
    if short_name(value) == "RunningMeanStd":
        if not (is_baselines or "clip" in _renamed(value.attributes)):
            _log.warning(
                "%s records no clip, so Stable-Baselines' 10 is used. Gymnasium does not clip: "
                'for that, give the numbers as JSON with "clip": null',
                value.name,
            )
        # With `norm_obs` off, stable-baselines still saves statistics that it never updated.
        return value.attributes if value.attribute("count") >= 1 else None
    if short_name(value) != "VecNormalize" or not is_baselines:
        raise FileError(
            f"{full_name(value)!r} is not supported; expected Stable-Baselines' own VecNormalize"
        )
    if not value.attribute("norm_obs"):
        return None
    if not isinstance(moments := value.attribute("obs_rms"), Instance):
        raise FileError("statistics of Dict observations are not supported")
    settings = {"epsilon": value.attribute("epsilon"), "clip": value.attribute("clip_obs")}
    return moments.attributes | settings | ({"clip": None} if settings["clip"] == math.inf else {})


def _renamed(data: dict[str, Any]) -> dict[str, Any]:
    """With our names for the settings that other programs name otherwise."""
    return {_SYNONYMS[name]: data[name] for name in _SYNONYMS if name in data} | data


def _statistics(path: Path, data: Any, width: int) -> Statistics:
    """`data` has `mean` and `var`, and may have `epsilon` and `clip` (None for no clipping)."""
    if not isinstance(data, dict) or not {"mean", "var"} <= data.keys():
        raise FileError(f"{path}: expected `mean` and `var`, and optionally `epsilon` and `clip`")
    if unused := sorted(map(str, data.keys() - {"mean", "var", "count", *_DEFAULTS, *_SYNONYMS})):
        _log.warning("%s: these are NOT used: %s", path, ", ".join(map(repr, unused)))
    mean, variance = (
        finite_numbers(f"{path}: {name}", data[name]).ravel() for name in ("mean", "var")
    )
    if not len(mean) == len(variance) == width:
        raise FileError(
            f"{path} has {len(mean)} means and {len(variance)} variances; "
            f"the policy takes {width} inputs"
        )
    settings = {
        name: None if value is None else finite_numbers(f"{path}: {name}", value).squeeze().tolist()
        for name, value in (_DEFAULTS | _renamed(data)).items()
        if name in _DEFAULTS
    }
    spec = manifest.parse(NormalizationSpec, settings, str(path))
    if variance.min() < 0 or variance.min() + spec.epsilon <= 0:
        raise FileError(f"{path}: each variance must be 0 or more, and above 0 with epsilon added")
    return Statistics(spec, mean, variance)

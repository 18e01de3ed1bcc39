"""A policy's observation statistics, from JSON, `.npz` or Stable-Baselines' pickles."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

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

    def tensors(self, place: str = "") -> dict[str, Array]:
        """`place` is the part's number and a dot, if the observation has parts."""
        moments = {"mean": self.mean, "variance": self.variance}
        return {f"observation.{place}{name}": array.ravel() for name, array in moments.items()}

    def apply(self, rows: Array) -> Array:
        limit = self.spec.clip or np.inf
        scaled = (rows - self.mean) / np.sqrt(self.variance + self.spec.epsilon)
        return np.asarray(np.clip(scaled, -limit, limit))


def read_normalization(path: Path, width: int) -> Statistics | None:
    """For a policy that takes one row of `width` numbers. See `read_statistics`."""
    if not (by_key := read_statistics(path)):
        return None
    if None not in by_key:
        raise FileError(f"{path} has statistics for a mapping; the policy takes {width} inputs")
    require_width(path, by_key[None], width, "the policy")
    return by_key[None]


def read_statistics(path: Path) -> dict[str | None, Statistics]:
    """By the observation's key, or under None if it is no mapping. They keep the file's shape.

    Empty, with a warning, if the file itself says that observations were not normalised.
    """
    if is_zip(path):
        data = read_npz(path, "mean", "var", *_DEFAULTS, *_SYNONYMS)
    elif is_pickle(path):
        with reading(path, "a file of statistics"):
            data = _unpack(read_pickle(path))
        if data is None:
            _log.warning("%s is NOT used: it shows that observations were not normalised", path)
            return {}
    else:
        data = read_json(path)
    if _holds_only(data, dict):
        return {key: _statistics(f"{path}: {key!r}", part) for key, part in data.items()}
    return {None: _statistics(str(path), data)}


def require_width(path: Path, statistics: Statistics, width: int, reader: str) -> None:
    if not statistics.mean.size == statistics.variance.size == width:
        raise FileError(
            f"{path} has {statistics.mean.size} means and {statistics.variance.size} variances; "
            f"{reader} takes {width} inputs"
        )


def _holds_only(data: object, kind: type) -> bool:
    parts = data.values() if isinstance(data, dict) else ()
    return bool(parts) and all(isinstance(part, kind) for part in parts)


def _unpack(value: Any) -> Any:
    if _holds_only(value, Instance):
        return {key: data for key, part in value.items() if (data := _unpack(part))} or None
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
    return _unpack_wrapper(value) if value.attribute("norm_obs") else None


def _unpack_wrapper(wrapper: Instance) -> dict[str, Any] | None:
    clip, moments = wrapper.attribute("clip_obs"), wrapper.attribute("obs_rms")
    settings = {"epsilon": wrapper.attribute("epsilon"), "clip": None if clip == math.inf else clip}
    if isinstance(moments, Instance):
        return moments.attributes | settings
    # Before version 1.3 there was no choice of keys.
    chosen = wrapper.attributes.get("norm_obs_keys")
    keys = moments if chosen is None else chosen
    return {key: moments[key].attributes | settings for key in keys} or None


def _renamed(data: dict[str, Any]) -> dict[str, Any]:
    """With our names for the settings that other programs name otherwise."""
    return {_SYNONYMS[name]: data[name] for name in _SYNONYMS if name in data} | data


def _statistics(where: str, data: Any) -> Statistics:
    """`data` has `mean` and `var`, and may have `epsilon` and `clip` (None for no clipping)."""
    if not isinstance(data, dict) or not {"mean", "var"} <= data.keys():
        raise FileError(f"{where}: expected `mean` and `var`, and optionally `epsilon` and `clip`")
    if unused := sorted(map(str, data.keys() - {"mean", "var", "count", *_DEFAULTS, *_SYNONYMS})):
        _log.warning("%s: these are NOT used: %s", where, ", ".join(map(repr, unused)))
    mean, variance = (finite_numbers(f"{where}: {name}", data[name]) for name in ("mean", "var"))
    if mean.size == variance.size:
        variance = variance.reshape(mean.shape)
    settings = {
        name: None if x is None else finite_numbers(f"{where}: {name}", x).squeeze().tolist()
        for name, x in (_DEFAULTS | _renamed(data)).items()
        if name in _DEFAULTS
    }
    spec = manifest.parse(NormalizationSpec, settings, where)
    if (least := variance.min(initial=1)) < 0 or least + spec.epsilon <= 0:
        raise FileError(f"{where}: each variance must be 0 or more, and above 0 with epsilon added")
    return Statistics(spec, mean, variance)

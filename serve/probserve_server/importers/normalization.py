"""A policy's observation statistics, from JSON or `.npz`."""

from pathlib import Path

from probserve_server.bundle import manifest
from probserve_server.errors import FileError
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import NormalizationSpec
from probserve_server.readers.arrays import finite_numbers, is_zip, read_npz
from probserve_server.readers.text import read_json

# Stable-Baselines uses these and does not store them.
_DEFAULTS = {"epsilon": 1e-8, "clip": 10.0}


def read_normalization(path: Path, width: int) -> tuple[NormalizationSpec, dict[str, Array]]:
    """The file has `mean` and `var`, and may have `epsilon` and `clip` (null for no clipping)."""
    data = read_npz(path, "mean", "var", *_DEFAULTS) if is_zip(path) else read_json(path)
    if not isinstance(data, dict) or not {"mean", "var"} <= data.keys():
        raise FileError(f"{path}: expected `mean` and `var`, and optionally `epsilon` and `clip`")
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
        for name, value in (_DEFAULTS | data).items()
        if name in _DEFAULTS
    }
    spec = manifest.parse(NormalizationSpec, settings, str(path))
    if variance.min() < 0 or variance.min() + spec.epsilon <= 0:
        raise FileError(f"{path}: each variance must be 0 or more, and above 0 with epsilon added")
    return spec, {"observation.mean": mean, "observation.variance": variance}

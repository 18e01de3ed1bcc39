"""An agent's observation in its manifest: the parts, each with the statistics that belong to it."""

import logging
from dataclasses import replace

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.spaces import changed, describe
from probserve_server.importers.policy.baselines.statistics import StatisticsFile, Training
from probserve_server.importers.policy.networks import Part
from probserve_server.importers.policy.normalization import Statistics, require_width
from probserve_server.models.calls import Array
from probserve_server.models.policy.encoders.specs import BoxSpec, InputSpec

_log = logging.getLogger(__name__)

# The HER wrapper of Stable-Baselines3 1.0 drops this key after it has been normalised.
_UNREAD_KEY = "achieved_goal"


def describe_inputs(
    inputs: list[InputSpec], file: StatisticsFile | None, training: Training | None
) -> Part:
    statistics, frames = _fit(inputs, file, training) if file else ({}, 1)
    fields = {
        "observations": sum(part.features for part in inputs),
        "frames": frames if frames > 1 else None,
    }
    first = inputs[0]
    if isinstance(first, BoxSpec) and first.key is None and len(first.shape) == 1:
        own = statistics.get(None)
        return Part(fields | {"normalization": own and own.spec}, own.tensors() if own else {})
    parts = list(inputs)
    tensors: dict[str, Array] = {}
    for index, part in enumerate(inputs):
        if own := statistics.get(part.key):
            parts[index] = changed(part, normalization=own.spec)
            tensors |= own.tensors(f"{index}.")
    return Part(fields | {"inputs": parts}, tensors)


def _fit(
    inputs: list[InputSpec], file: StatisticsFile, training: Training | None
) -> tuple[dict[str | None, Statistics], int]:
    """The statistics of each whole part by its key, and how many frames the parts hold."""
    _check_keys(inputs, file)
    fitted, counts = {}, set()
    for part in (part for part in inputs if part.key in file.by_key):
        if not isinstance(part, BoxSpec):
            raise FileError(
                f"{file.path} normalises {describe(part)}, which is of the type {part.type}; "
                "that is supported only for a Box that is no image"
            )
        statistics = file.by_key[part.key]
        counts.add(frames := _frames(part, statistics, training))
        mean, variance = (np.tile(x, frames) for x in (statistics.mean, statistics.variance))
        fitted[part.key] = replace(statistics, mean=mean, variance=variance)
        reader = "the policy" if part.key is None else f"the policy's {part.key!r}"
        require_width(file.path, fitted[part.key], part.width, reader)
    if len(counts) > 1:
        raise FileError(f"{file.path}: its keys fit different numbers of frames, {sorted(counts)}")
    if (frames := counts.pop()) > 1:
        _log.info("an observation is a stack of %d raw frames, along its last axis", frames)
    return fitted, frames


def _check_keys(inputs: list[InputSpec], file: StatisticsFile) -> None:
    keys = [part.key for part in inputs]
    unknown = file.by_key.keys() - set(keys)
    if unknown - {_UNREAD_KEY} or unknown == file.by_key.keys():
        raise FileError(
            f"{file.path} has statistics for {_listing(list(file.by_key))}, "
            f"but the agent observes {_listing(keys)}"
        )


def _listing(keys: list[str | None]) -> str:
    return "one array" if keys == [None] else f"the keys {', '.join(map(repr, keys))}"


def _frames(box: BoxSpec, statistics: Statistics, training: Training | None) -> int:
    """Statistics are narrower than the space if VecFrameStack came after VecNormalize."""
    shape = statistics.mean.shape
    if training is None or len(shape) != len(box.shape) or shape == box.shape or 0 in shape:
        return 1
    # Narrow statistics may also be another agent's, which the last raw observation would show.
    original = training.original.get(box.key)
    if training.normalised is False or (original is not None and original.shape[1:] != shape):
        return 1
    if len(shape) > 1 and shape[1:] == box.shape[1:]:
        raise FileError(
            f"{describe(box)} is normalised and then stacked along its first axis, which is not "
            "supported; along the last axis, it is"
        )
    is_stack = shape[:-1] == box.shape[:-1] and box.shape[-1] % shape[-1] == 0
    return box.shape[-1] // shape[-1] if is_stack else 1

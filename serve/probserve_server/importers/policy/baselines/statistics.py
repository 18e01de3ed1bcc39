"""Finding the observation statistics that belong to a Stable-Baselines agent."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from probserve_server.importers.policy.baselines import zoo_config
from probserve_server.importers.policy.normalization import Statistics, read_statistics
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.sources.formats import holds_statistics
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)

_ROLE = re.compile(r"(?i)[_.-]?(vec_?norm(ali[sz]e)?|obs_rms|stats|env)(?![a-z])")
_CHOOSE = "name the right file with --normalize, or pass --no-normalize"
# Statistics that were saved a little after the agent have moved on, by less than this.
_DRIFT = 0.25


@dataclass(frozen=True)
class Training:
    """What an agent's file shows of the environment that it was trained in."""

    normalised: bool | None
    """Whether a VecNormalize changed its observations, if that can be told."""
    original: dict[str | None, Array] = field(default_factory=dict)
    """By key, a raw observation from each environment: [environments, ...]."""
    seen: dict[str | None, Array] = field(default_factory=dict)
    """If it is kept: what a VecNormalize made of `original`, had there been one."""


@dataclass(frozen=True)
class StatisticsFile:
    path: Path
    by_key: dict[str | None, Statistics]


def find_statistics(
    agent: Path, training: Training | None, options: PolicyOptions
) -> StatisticsFile | None:
    if options.normalize:
        return _read(options.normalize)
    own, unclaimed = _candidates(agent)
    found = own or unclaimed
    normalised = _was_normalised(agent, training) if training else None
    if options.no_normalize or normalised is False:
        reason = "--no-normalize" if options.no_normalize else "the agent was trained without any"
        if found:
            _log.warning("the statistics in %s are NOT used (%s)", _listing(found), reason)
        return None
    if len(found) > 1:
        raise NeedsFlag(f"several files of statistics lie beside it ({_listing(found)}); {_CHOOSE}")
    if not found:
        if training:
            _report_absence(agent, normalised)
        return None
    file = _read(found[0])
    if file and training and not (own or normalised or _explains(file, training)):
        raise NeedsFlag(
            f"{file.path} lies beside it, but does not give the last observation that the agent "
            f"saw, so it may be another agent's; {_CHOOSE}"
        )
    return file


def _read(path: Path) -> StatisticsFile | None:
    by_key = read_statistics(path)
    return StatisticsFile(path, by_key) if by_key else None


def _was_normalised(agent: Path, training: Training) -> bool | None:
    """None if neither the agent nor its run's configuration tells, or if they disagree."""
    answers = {training.normalised, zoo_config.normalises_observations(agent)} - {None}
    return answers.pop() if len(answers) == 1 else None


def _report_absence(agent: Path, normalised: bool | None) -> None:
    nearby = _statistics_among(agent.parent.glob("*/*.pkl"))
    hint = f" (nearby: {_listing(nearby)})" if nearby else ""
    if normalised:
        raise NeedsFlag(
            "the agent was trained behind a VecNormalize, whose statistics are not beside it; "
            f"{_CHOOSE}{hint}"
        )
    _log.warning(
        "observations are NOT normalised: no statistics lie beside the agent, and its file does "
        "not settle whether it had a VecNormalize. If it had, add --normalize; if not, "
        "--no-normalize says so%s",
        hint,
    )


def _explains(file: StatisticsFile, training: Training) -> bool:
    """Whether these statistics turn the last raw observation into what the agent saw."""
    for key in file.by_key.keys() & training.seen.keys() & training.original.keys():
        statistics, original = file.by_key[key], training.original[key]
        if not statistics.mean.shape == statistics.variance.shape == original.shape[1:]:
            return False
        if not np.allclose(statistics.apply(original), training.seen[key], _DRIFT, _DRIFT):
            return False
    return True


def _candidates(agent: Path) -> tuple[list[Path], list[Path]]:
    """Those named after the agent or in a folder that is, and those of no other agent."""
    folder = agent.parent
    beside = {path: _ROLE.sub("", path.stem).strip("_.-") for path in _statistics_in(folder)}
    own = _statistics_in(folder / agent.stem)
    own += [path for path, owner in beside.items() if owner == agent.stem]
    others = {p.stem for p in folder.iterdir() if p.suffix in (".zip", ".pkl") and p not in beside}
    return own, [path for path, owner in beside.items() if owner not in others]


def _statistics_in(folder: Path) -> list[Path]:
    return _statistics_among(folder.iterdir()) if folder.is_dir() else []


def _statistics_among(paths: Iterable[Path]) -> list[Path]:
    """A damaged file with a usual name counts, so that it is reported and not passed over."""
    return sorted(
        path
        for path in paths
        if path.name in ("vecnormalize.pkl", "vec_normalize.pkl", "obs_rms.pkl")
        or ("ret_rms" not in path.name and holds_statistics(path))
    )


def _listing(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:5])) + ", ..." * (len(paths) > 5)

"""Finding the observation statistics that belong to a Stable-Baselines agent."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.sources.formats import holds_statistics

_log = logging.getLogger(__name__)

_ROLE = re.compile(r"(?i)[_.-]?(vec_?norm(ali[sz]e)?|obs_rms|stats|env)(?![a-z])")
_CHOOSE = "name the right file with --normalize, or pass --no-normalize"


def find_statistics(agent: Path, normalised: bool | None, options: PolicyOptions) -> Path | None:
    """The file to use. `normalised` is what the agent's own file shows, if anything."""
    if options.normalize:
        return options.normalize
    found = _candidates(agent)
    if options.no_normalize or normalised is False:
        reason = "--no-normalize" if options.no_normalize else "the agent was trained without any"
        if found:
            _log.warning("the statistics in %s are NOT used (%s)", _listing(found), reason)
        return None
    if len(found) > 1:
        raise NeedsFlag(f"several files of statistics lie beside it ({_listing(found)}); {_CHOOSE}")
    if normalised and not found:
        nearby = _statistics_among(agent.parent.glob("*/*.pkl"))
        raise NeedsFlag(
            "the agent was trained behind a VecNormalize, whose statistics are not beside it; "
            + _CHOOSE
            + (f" (nearby: {_listing(nearby)})" if nearby else "")
        )
    return found[0] if found else None


def _candidates(agent: Path) -> list[Path]:
    """Those named after the agent or in a folder that is. Failing that, those of no other agent."""
    folder = agent.parent
    beside = {path: _ROLE.sub("", path.stem).strip("_.-") for path in _statistics_in(folder)}
    own = _statistics_in(folder / agent.stem)
    own += [path for path, owner in beside.items() if owner == agent.stem]
    others = {p.stem for p in folder.iterdir() if p.suffix in (".zip", ".pkl") and p not in beside}
    return own or [path for path, owner in beside.items() if owner not in others]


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

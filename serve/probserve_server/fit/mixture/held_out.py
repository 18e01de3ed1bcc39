"""Calibrating `tail_prob`: scoring rows under parameters that were fitted without them."""

from collections.abc import Callable

import numpy as np

from probserve_server.fit.mixture import eager
from probserve_server.fit.mixture.factor import Parameters
from probserve_server.models.calls import Array
from probserve_server.models.mixture.calibration import Calibration, Curve, GappedCurve
from probserve_server.models.mixture.spec import MixtureSpec

_FOLDS = 5
_HELD_ROWS = 3000
_LEAST_ROWS = 50
_BLANKED_SHARES = (0.1, 0.3, 0.7)
_BLANKED_ROWS = 1500


def calibrate(
    spec: MixtureSpec, cells: Array, refit: Callable[[Array], Parameters], seed: int
) -> Calibration | None:
    """`refit` gives the parameters for some rows of `cells`. None for a table that is too small."""
    random = np.random.default_rng(seed)
    rows = random.permutation(np.flatnonzero(~np.isnan(cells).all(axis=1)))
    if len(rows) < _LEAST_ROWS:
        return None
    size = min(-(-len(rows) // _FOLDS), _HELD_ROWS)
    folds = [rows[at : at + size] for at in range(0, min(len(rows), _HELD_ROWS - size // 2), size)]
    found = []
    for held in folds:
        trials, shares = _trials(cells[held], _BLANKED_ROWS // len(folds), random)
        scores = eager.score(spec, refit(np.setdiff1d(rows, held)), trials)
        known = 1 - np.isnan(trials).mean(axis=1)
        found.append([shares, known, scores["log_prob"], scores["tail_prob"]])
    shares, known, log_probs, tails = np.hstack(found)
    complete = log_probs[(shares == 0) & np.isfinite(log_probs)]
    blanked = ((shares == share) & (known > 0) for share in _BLANKED_SHARES)
    return Calibration(
        complete=Curve.of(complete) if len(complete) >= _LEAST_ROWS else None,
        gapped=tuple(GappedCurve.of_tails(tails[own], known[own].mean()) for own in blanked),
    )


def _trials(held: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """The complete rows, then `count` rows for each share of cells to blank; and each one's share."""
    complete = held[~np.isnan(held).any(axis=1)]
    shares = np.repeat([0, *_BLANKED_SHARES], [len(complete), *[count] * len(_BLANKED_SHARES)])
    rows = np.vstack([complete, held[np.arange(count * len(_BLANKED_SHARES)) % len(held)]])
    return np.where(random.random(rows.shape) < shares[:, None], np.nan, rows), shares

"""A step of EM beside scikit-learn's, from one start, on 200,000 x 32 rows with 32 components."""

import json
import os
import sys
import warnings
from time import perf_counter

import numpy as np

from benchmarks.processes import BOTH_CORES, SERVER_CORE, module, peak_bytes, run_for_json
from benchmarks.report import Row

_ROWS, _WIDTH, _COMPONENTS = 200_000, 32, 32
_STEPS = 4
_SIDES = ("ours", "peer")
_CORES = {"one core": SERVER_CORE, "two cores": BOTH_CORES}


def run(rounds: int) -> list[Row]:
    fits = [_round() for _ in range(rounds)]

    def speeds(side: str, cores: str) -> list[float]:
        return [1 / found[side, cores]["seconds"] for found in fits]

    rows = [
        Row(f"EM, {n}", "steps/s", speeds("ours", n), "scikit-learn", speeds("peer", n), 1.5)
        for n in _CORES
    ]
    two, one = speeds("ours", "two cores"), speeds("ours", "one core")
    ours, peer = ([found[side, "two cores"]["peak"] / 1e9 for found in fits] for side in _SIDES)
    return [
        *rows,
        Row("EM, two cores", "steps/s", two, "one core", one, at_least=1.6),
        Row("EM, peak memory", "GB", ours, "scikit-learn", peer),
    ]


def _round() -> dict[tuple[str, str], dict[str, float]]:
    found = {
        (side, label): run_for_json(module(__name__, side), cores)
        for side in _SIDES
        for label, cores in _CORES.items()
    }
    first, *rest = (fit["log_likelihood"] for fit in found.values())
    np.testing.assert_allclose(rest, first, rtol=1e-9)
    return found


def _problem() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows, and the starting weights, means and covariances (which are identities)."""
    random = np.random.default_rng(0)
    centres = random.normal(0, 1, (_COMPONENTS, _WIDTH))
    cells = centres[random.integers(_COMPONENTS, size=_ROWS)] + random.normal(size=(_ROWS, _WIDTH))
    identities = np.tile(np.eye(_WIDTH), (_COMPONENTS, 1, 1))
    return cells, np.full(_COMPONENTS, 1 / _COMPONENTS), cells[:_COMPONENTS], identities


def _ours() -> tuple[float, float]:
    """Seconds a step, after the first, and the last step's mean log-likelihood."""
    from probserve_server.fit.mixture.fitting import fit_mixture

    cells, weights, means, identities = _problem()
    start = {"weights": weights, "factor.0.means": means, "factor.0.covariances": identities}
    times: list[float] = []
    best = fit_mixture(
        cells,
        _COMPONENTS,
        start=start,
        max_steps=_STEPS + 1,
        tolerance=0,
        on_step=lambda _: times.append(perf_counter()),
    ).best
    return (times[-1] - times[0]) / _STEPS, best.trace[-1] * _WIDTH


def _peer() -> tuple[float, float]:
    from sklearn.mixture import GaussianMixture

    times: list[float] = []

    class Timed(GaussianMixture):
        def _print_verbose_msg_iter_end(self, *_: object) -> None:
            times.append(perf_counter())

    cells, weights, means, identities = _problem()
    start = {"weights_init": weights, "means_init": means, "precisions_init": identities}
    model = Timed(_COMPONENTS, tol=0, reg_covar=0, max_iter=_STEPS + 1, **start)
    with warnings.catch_warnings(action="ignore"):
        model.fit(cells)
    return (times[-1] - times[0]) / _STEPS, float(model.lower_bound_)


if __name__ == "__main__":
    seconds, log_likelihood = {"ours": _ours, "peer": _peer}[sys.argv[1]]()
    peak = peak_bytes(os.getpid())
    print(json.dumps({"seconds": seconds, "log_likelihood": log_likelihood, "peak": peak}))

"""A step of EM beside scikit-learn's, from one start, on 200,000 x 32 rows with 32 components."""

import json
import resource
import sys
import warnings
from time import perf_counter

import numpy as np

from benchmarks.processes import BOTH_CORES, SERVER_CORE, module, run_for_json
from benchmarks.report import Row

_ROWS, _WIDTH, _COMPONENTS = 200_000, 32, 32
_STEPS = 4


def run(rounds: int) -> list[Row]:
    rows = []
    for cores, label in ((SERVER_CORE, "one core"), (BOTH_CORES, "two cores")):
        pairs = [
            [run_for_json(module(__name__, side), cores) for side in ("ours", "peer")]
            for _ in range(rounds)
        ]
        for ours, peer in pairs:
            np.testing.assert_allclose(ours["log_likelihood"], peer["log_likelihood"], rtol=1e-9)
        ours, peer = ([1 / pair[side]["seconds"] for pair in pairs] for side in (0, 1))
        rows.append(Row(f"EM, {label}", "steps/s", ours, "scikit-learn", peer, at_least=1.5))
    ours, peer = ([pair[side]["peak"] / 1e6 for pair in pairs] for side in (0, 1))
    return [*rows, Row("EM, peak memory", "GB", ours, "scikit-learn", peer)]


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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"seconds": seconds, "log_likelihood": log_likelihood, "peak": peak}))

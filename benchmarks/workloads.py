"""The seeded models and inputs, with an answer key that no server has computed."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import special, stats

POLICY_SIZES = (8, 64, 64, 4)
COMPONENTS = COLUMNS = 32
_DISTINCT_ROWS = 2048


@cache
def policy_weights() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        f"actor.{index}.{part}": rng.normal(0, sizes[0] ** -0.5, shape).astype(np.float32)
        for index, sizes in enumerate(pairwise(POLICY_SIZES))
        for part, shape in (("kernel", sizes), ("bias", sizes[1:]))
    }


@cache
def mixture_weights() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(1)
    roots = rng.normal(0, COLUMNS**-0.5, (COMPONENTS, COLUMNS, COLUMNS))
    return {
        "weights": rng.dirichlet([5] * COMPONENTS),
        "means": rng.normal(0, 0.5, (COMPONENTS, COLUMNS)),
        "covariances": roots @ roots.transpose(0, 2, 1) + 0.5 * np.eye(COLUMNS),
    }


def write_small_models(folder: Path) -> None:
    """`.npz` files for the peers, and the same weights as a repository for probserve."""
    from probserve_server.bundle.manifest import Provenance
    from probserve_server.bundle.writing import Draft, publish
    from probserve_server.importers.mixture.importing import import_mixture
    from probserve_server.models.policy.heads.specs import CategoricalSpec
    from probserve_server.models.policy.spec import PolicySpec

    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "policy.npz", **policy_weights())
    np.savez(folder / "mixture.npz", **mixture_weights())
    first, *hidden, last = POLICY_SIZES
    spec = PolicySpec(
        observations=first, hidden=hidden, actions=last, activation="tanh", head=CategoricalSpec()
    )
    origin = Provenance(source="seed 0", format="benchmark")
    publish(Draft("policy", spec, origin, policy_weights()), folder / "policy")
    publish(import_mixture(folder / "mixture.npz"), folder / "mixture")


@dataclass(frozen=True)
class Inputs:
    """The rows of successive calls, and the check of their answers."""

    model: str
    rows: np.ndarray
    key: np.ndarray

    @classmethod
    def make(cls, model: str, rows_per_call: int) -> "Inputs":
        width = POLICY_SIZES[0] if model == "policy" else COLUMNS
        rows = np.random.default_rng(2).normal(size=(_DISTINCT_ROWS, width))
        if model == "policy":
            rows = rows.astype(np.float32)
            w0, b0, w1, b1, w2, b2 = (w.astype(float) for w in policy_weights().values())
            key = special.log_softmax(np.tanh(np.tanh(rows @ w0 + b0) @ w1 + b1) @ w2 + b2, axis=1)
        else:
            parts = zip(*mixture_weights().values(), strict=True)
            key = special.logsumexp(
                [np.log(w) + stats.multivariate_normal(m, c).logpdf(rows) for w, m, c in parts],
                axis=0,
            )
        picks = (
            np.arange(max(_DISTINCT_ROWS, rows_per_call)).reshape(-1, rows_per_call)
            % _DISTINCT_ROWS
        )
        return cls(model, rows[picks], key[picks])

    def check(self, calls: list[int], answers: list[dict[str, np.ndarray]]) -> None:
        log_prob = np.concatenate([answer["log_prob"].ravel() for answer in answers])
        wanted = np.concatenate(self.key[calls])
        if self.model == "policy":
            actions = np.concatenate([answer["actions"].ravel() for answer in answers])
            np.testing.assert_allclose(
                log_prob, wanted[np.arange(len(actions)), actions], atol=1e-4
            )
        else:
            np.testing.assert_allclose(log_prob, wanted, rtol=1e-9)

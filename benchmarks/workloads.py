"""The seeded models and inputs, with an answer key that no server has computed."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import special, stats

POLICY_SIZES = (8, 64, 64, 4)
SAC_SIZES = (17, 256, 256, 6)
"""As for HalfCheetah, whose actions lie between -1 and 1."""
COMPONENTS = COLUMNS = 32
WIDTHS = {"policy": POLICY_SIZES[0], "sac": SAC_SIZES[0], "mixture": COLUMNS}
_DISTINCT_ROWS = 2048


@cache
def policy_weights() -> dict[str, np.ndarray]:
    return _dense_weights(_actor(POLICY_SIZES))


@cache
def sac_weights() -> dict[str, np.ndarray]:
    """The last two layers give the mean and the log standard deviation."""
    weights = _dense_weights(_actor(SAC_SIZES) | {"log_std": SAC_SIZES[-2:]})
    weights["log_std.bias"] -= 1
    return weights


def _actor(sizes: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    return {f"actor.{index}": shape for index, shape in enumerate(pairwise(sizes))}


def _dense_weights(layers: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        f"{name}.{part}": rng.normal(0, sizes[0] ** -0.5, shape).astype(np.float32)
        for name, sizes in layers.items()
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
    from probserve_server.bundle.writing import publish
    from probserve_server.importers.mixture.importing import import_mixture

    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "policy.npz", **policy_weights())
    np.savez(folder / "sac.npz", **sac_weights())
    np.savez(folder / "mixture.npz", **mixture_weights())
    _write_policy(
        folder / "policy", POLICY_SIZES, "tanh", {"type": "categorical"}, policy_weights()
    )
    head = {"type": "squashed-gaussian", "log_std": "layer", "clip_log_std": (-20, 2)}
    high = np.ones(SAC_SIZES[-1], np.float32)
    tensors = sac_weights() | {"action.low": -high, "action.high": high}
    _write_policy(folder / "sac", SAC_SIZES, "relu", head, tensors)
    publish(import_mixture(folder / "mixture.npz"), folder / "mixture")


def _write_policy(
    folder: Path,
    sizes: tuple[int, ...],
    activation: str,
    head: object,
    tensors: dict[str, np.ndarray],
) -> None:
    from probserve_server.bundle.manifest import Provenance
    from probserve_server.bundle.writing import Draft, publish
    from probserve_server.models.policy.spec import PolicySpec

    layers = {"observations": sizes[0], "hidden": sizes[1:-1], "actions": sizes[-1]}
    spec = PolicySpec.model_validate(layers | {"activation": activation, "head": head})
    origin = Provenance(source="seed 0", format="benchmark")
    publish(Draft("policy", spec, origin, tensors, format=spec.format), folder)


@dataclass(frozen=True)
class Inputs:
    """The rows of successive calls, and the check of their answers."""

    model: str
    rows: np.ndarray
    key: np.ndarray

    @classmethod
    def make(cls, model: str, rows_per_call: int) -> "Inputs":
        rows = np.random.default_rng(2).normal(size=(_DISTINCT_ROWS, WIDTHS[model]))
        if model == "policy":
            rows = rows.astype(np.float32)
            w0, b0, w1, b1, w2, b2 = (w.astype(float) for w in policy_weights().values())
            key = special.log_softmax(np.tanh(np.tanh(rows @ w0 + b0) @ w1 + b1) @ w2 + b2, axis=1)
        elif model == "sac":
            rows = rows.astype(np.float32)
            w0, b0, w1, b1, w2, b2, w3, b3 = (w.astype(float) for w in sac_weights().values())
            hidden = ((rows @ w0 + b0).clip(min=0) @ w1 + b1).clip(min=0)
            key = np.stack([hidden @ w2 + b2, np.exp((hidden @ w3 + b3).clip(-20, 2))], axis=1)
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
        elif self.model == "sac":
            actions = np.array([answer["actions"].ravel() for answer in answers], float)
            normal = stats.norm(wanted[:, 0], wanted[:, 1]).logpdf(np.arctanh(actions))
            density = (normal - np.log(1 - actions**2 + 1e-6)).sum(axis=1)
            np.testing.assert_allclose(log_prob, density, atol=1e-3)
        else:
            np.testing.assert_allclose(log_prob, wanted, rtol=1e-9)

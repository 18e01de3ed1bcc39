"""The models as every peer runs them: the policies in NumPy, the mixture in scikit-learn.

This file runs in the peers' own environments. `BENCH_MODELS` names the folder of the weights.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Predict = Callable[[np.ndarray], dict[str, np.ndarray]]


def load(name: str) -> Predict:
    kind = name.partition("-")[0]
    weights = dict(np.load(Path(os.environ["BENCH_MODELS"], f"{kind}.npz")))
    return {"policy": _policy, "sac": _sac, "mixture": _mixture}[kind](weights)


def _policy(weights: dict[str, np.ndarray]) -> Predict:
    rng = np.random.default_rng()
    w0, b0, w1, b1, w2, b2 = weights.values()

    def sample(observations: np.ndarray) -> dict[str, np.ndarray]:
        logits = np.tanh(np.tanh(observations @ w0 + b0) @ w1 + b1) @ w2 + b2
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        actions = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)[:, None]
        return {"actions": actions, "log_prob": np.take_along_axis(logits, actions, 1)}

    return sample


def _sac(weights: dict[str, np.ndarray]) -> Predict:
    rng = np.random.default_rng()
    w0, b0, w1, b1, w2, b2, w3, b3 = weights.values()
    half_log_tau = np.float32(np.log(2 * np.pi) / 2)

    def sample(observations: np.ndarray) -> dict[str, np.ndarray]:
        hidden = np.maximum(np.maximum(observations @ w0 + b0, 0) @ w1 + b1, 0)
        log_std = (hidden @ w3 + b3).clip(-20, 2)
        noise = rng.standard_normal(log_std.shape, np.float32)
        actions = np.tanh(hidden @ w2 + b2 + np.exp(log_std) * noise)
        terms = noise**2 / 2 + log_std + half_log_tau + np.log(1 - actions**2 + 1e-6)
        return {"actions": actions, "log_prob": -terms.sum(axis=1, keepdims=True)}

    return sample


def _mixture(weights: dict[str, np.ndarray]) -> Predict:
    model = gaussian_mixture(weights)
    return lambda rows: {"log_prob": model.score_samples(rows)[:, None]}


def gaussian_mixture(weights: dict[str, np.ndarray]) -> Any:
    from sklearn.mixture import GaussianMixture

    model = GaussianMixture(len(weights["weights"]))
    model.weights_, model.means_ = weights["weights"], weights["means"]
    model.precisions_cholesky_ = (
        np.linalg.inv(np.linalg.cholesky(weights["covariances"])).transpose(0, 2, 1).copy()
    )
    return model

"""The two models as every peer runs them: the policy in NumPy, the mixture in scikit-learn.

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
    return _policy(weights) if kind == "policy" else _mixture(weights)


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

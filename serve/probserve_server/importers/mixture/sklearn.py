"""scikit-learn's Gaussian mixtures, from the record of a fitted estimator."""

from dataclasses import replace

import numpy as np
from scipy import special

from probserve_server.errors import FileError
from probserve_server.importers.mixture.fitted import fitted, is_a, leaves, unsupported
from probserve_server.importers.mixture.parts import Parts
from probserve_server.importers.mixture.pipelines import Gaussians, pipeline_parts
from probserve_server.importers.sources.inert import Instance, short_name
from probserve_server.models.calls import Array

_MOST_COLUMNS = 1_000_000


def estimator_parts(estimator: object) -> Parts:
    steps = list(leaves(estimator))
    *transformers, (path, mixture) = steps
    if not is_a(mixture, "GaussianMixture", "BayesianGaussianMixture"):
        raise unsupported(mixture, path)
    gaussians, (path, first) = _gaussians(mixture), steps[0]
    if not isinstance(first, Instance):
        raise unsupported(first, path)
    width = int(first.attributes.get("n_features_in_", 0)) if transformers else 0
    if width > _MOST_COLUMNS:
        raise FileError(f"the pipeline takes {width:,} columns; the most is {_MOST_COLUMNS:,}")
    parts = pipeline_parts(transformers, width or gaussians.means.shape[1], gaussians)
    names = first.attributes.get("feature_names_in_")
    return replace(parts, columns=None if names is None else list(names))


def _gaussians(mixture: Instance) -> Gaussians:
    means = fitted(mixture, "means_")
    count, width = means.shape
    weights, offsets = fitted(mixture, "weights_", count), None
    if short_name(mixture) == "BayesianGaussianMixture":
        # A weight that underflowed to 0 would hide its component, whatever the offset.
        weights = np.maximum(weights, np.finfo(np.float64).tiny)
        offsets = _expected_log_weights(mixture, count) - np.log(weights)
        offsets += _expected_log_scales(mixture, width)
    return Gaussians(weights, offsets, means, _covariances(mixture, count, width))


def _covariances(mixture: Instance, count: int, width: int) -> Array:
    """[components, width, width], or [components, width] for diagonals.

    `score_samples` reads `precisions_cholesky_` alone. `covariances_` has more of the digits, but
    differs from it in a float32 model, or in one that was edited.
    """
    kind = mixture.attribute("covariance_type")
    shapes = {"full": (count, width, width), "tied": (width, width), "diag": (count, width)}
    roots = fitted(mixture, "precisions_cholesky_", *(shapes | {"spherical": (count,)})[kind])
    if kind in ("diag", "spherical"):
        if roots.min() <= 0:
            raise FileError(f"precisions_cholesky_ must be above 0; got {roots.min():g}")
        return np.broadcast_to(roots.reshape(count, -1) ** -2.0, (count, width))
    stored = np.asarray(mixture.attributes.get("covariances_", ()), float)
    inverse = np.linalg.inv(roots)
    implied = inverse.mT @ inverse
    scale = np.sqrt(np.diagonal(implied, axis1=-2, axis2=-1))
    rounding = 1e-12 * scale[..., None] * scale[..., None, :]
    agrees = stored.shape == implied.shape and (np.abs(stored - implied) <= rounding).all()
    return np.broadcast_to(stored if agrees else implied, shapes["full"])


def _expected_log_weights(mixture: Instance, count: int) -> Array:
    """E[log weight] under the variational posterior: of broken sticks, or a Dirichlet."""
    if mixture.attribute("weight_concentration_prior_type") == "dirichlet_process":
        taken, left = fitted(mixture, "weight_concentration_", 2, count)
        log_left = _digamma(left) - _digamma(taken + left)
        before = np.concatenate([[0], np.cumsum(log_left[:-1])])
        return np.asarray(_digamma(taken) - _digamma(taken + left) + before)
    concentration = fitted(mixture, "weight_concentration_", count)
    return np.asarray(_digamma(concentration) - _digamma(concentration.sum()))


def _expected_log_scales(mixture: Instance, width: int) -> Array:
    """What each E[log Gaussian] adds to the log-density at the posterior's mean parameters."""
    freedom = fitted(mixture, "degrees_of_freedom_").reshape(-1, 1)
    wishart = (_digamma((freedom - np.arange(width)) / 2) - np.log(freedom / 2)).sum(axis=1)
    return np.asarray((wishart - width / fitted(mixture, "mean_precision_")) / 2)


def _digamma(x: Array) -> Array:
    if not np.all(x > 0):
        raise FileError("a concentration, or a number of degrees of freedom, is too low")
    return np.asarray(special.digamma(x))

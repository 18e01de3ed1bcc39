"""scikit-learn's Gaussian mixtures, from the record of a fitted estimator."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.mixture.covariances import gaussian_factor
from probserve_server.importers.mixture.parts import Parts
from probserve_server.importers.sources.inert import Instance, full_name, short_name
from probserve_server.models.calls import Array
from probserve_server.readers.arrays import finite_numbers

_EXPECTED = "expected a GaussianMixture or BayesianGaussianMixture, alone or after a StandardScaler"


def estimator_parts(estimator: object) -> Parts:
    steps = list(_steps(estimator))
    *scalers, mixture = steps
    if not _is(mixture, "GaussianMixture", "BayesianGaussianMixture"):
        raise _unsupported(mixture)
    for index, scaler in enumerate(scalers):
        if index or not _is(scaler, "StandardScaler"):
            raise _unsupported(scaler)
    means = _fitted(mixture, "means_")
    count, width = means.shape
    weights, offsets = _fitted(mixture, "weights_", count), None
    if short_name(mixture) == "BayesianGaussianMixture":
        # A weight that underflowed to 0 would hide its component, whatever the offset.
        weights = np.maximum(weights, np.finfo(np.float64).tiny)
        offsets = _expected_log_weights(mixture, count) - np.log(weights)
        offsets += _expected_log_scales(mixture, width)
    names = steps[0].attributes.get("feature_names_in_")
    return Parts(
        weights,
        [gaussian_factor(means, _covariances(mixture, count, width))],
        None if names is None else list(names),
        offsets,
        _scaling(scalers[0], width) if scalers else None,
    )


def _steps(estimator: Any) -> Iterator[Any]:
    if _is(estimator, "GridSearchCV", "RandomizedSearchCV"):
        yield from _steps(estimator.attribute("best_estimator_"))
    elif _is(estimator, "Pipeline"):
        for _, step in estimator.attribute("steps"):
            if not (step is None or (isinstance(step, str) and step == "passthrough")):
                yield from _steps(step)
    else:
        yield estimator


def _is(value: object, *classes: str) -> bool:
    """A subclass does not count, since it may score in any way."""
    is_sklearn = isinstance(value, Instance) and value.name.startswith("sklearn.")
    return is_sklearn and short_name(value) in classes


def _unsupported(value: object) -> FileError:
    return FileError(f"{full_name(value)!r:.200} is not supported; {_EXPECTED} in a Pipeline")


def _fitted(estimator: Instance, name: str, *shape: int) -> Array:
    if name not in estimator.attributes:
        raise FileError(f"the {short_name(estimator)} is not fitted: it has no `{name}`")
    array = finite_numbers(name, estimator.attributes[name])
    if shape and array.shape != shape:
        raise FileError(f"{name} is {list(array.shape)}; expected {list(shape)}")
    return array


def _scaling(scaler: Instance, width: int) -> tuple[Array, Array]:
    shift = _fitted(scaler, "mean_", width) if scaler.attribute("with_mean") else np.zeros(width)
    scale = _fitted(scaler, "scale_", width) if scaler.attribute("with_std") else np.ones(width)
    if scale.min() <= 0:
        raise FileError(f"scale_ must be above 0; got {scale.min():g}")
    return shift, scale


def _covariances(mixture: Instance, count: int, width: int) -> Array:
    """[components, width, width], or [components, width] for diagonals.

    `score_samples` reads `precisions_cholesky_` alone. `covariances_` has more of the digits, but
    differs from it in a float32 model, or in one that was edited.
    """
    kind = mixture.attribute("covariance_type")
    shapes = {"full": (count, width, width), "tied": (width, width), "diag": (count, width)}
    roots = _fitted(mixture, "precisions_cholesky_", *(shapes | {"spherical": (count,)})[kind])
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
        taken, left = _fitted(mixture, "weight_concentration_", 2, count)
        log_left = _digamma(left) - _digamma(taken + left)
        before = np.concatenate([[0], np.cumsum(log_left[:-1])])
        return np.asarray(_digamma(taken) - _digamma(taken + left) + before)
    concentration = _fitted(mixture, "weight_concentration_", count)
    return np.asarray(_digamma(concentration) - _digamma(concentration.sum()))


def _expected_log_scales(mixture: Instance, width: int) -> Array:
    """What each E[log Gaussian] adds to the log-density at the posterior's mean parameters."""
    freedom = _fitted(mixture, "degrees_of_freedom_").reshape(-1, 1)
    wishart = (_digamma((freedom - np.arange(width)) / 2) - np.log(freedom / 2)).sum(axis=1)
    return np.asarray((wishart - width / _fitted(mixture, "mean_precision_")) / 2)


def _digamma(x: Array) -> Array:
    """To about 1e-15: the asymptotic series at x + 20, brought back by the recurrence.

    SciPy is no dependency, and TensorFlow's would start its devices before a server has set them.
    """
    if not np.all(x > 0):
        raise FileError("a concentration, or a number of degrees of freedom, is too low")
    far = x + 20
    series = np.polyval([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], far**-2.0)
    return np.asarray(np.log(far) - 0.5 / far - series - sum(1 / (x + i) for i in range(20)))

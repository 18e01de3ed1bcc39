"""Finding the cheapest form that holds a set of dense covariances without changing them."""

import numpy as np

from probserve_server.models.calls import Array
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.spec import GaussianSpec

# Eigenvalues this close count as one. Treating them so moves a log-density by about as much.
_EQUAL = 1e-11


def gaussian_factor(means: Array, covariances: Array) -> tuple[GaussianSpec, dict[str, Array]]:
    """`covariances` is [components, width, width], or [components, width] for diagonals."""
    width = means.shape[1]
    if covariances.ndim == 3:
        covariances = parameters.covariances(covariances)
        diagonals = np.diagonal(covariances, axis1=1, axis2=2)
        if np.count_nonzero(covariances) == diagonals.size:
            covariances = diagonals
    if covariances.ndim == 2:
        variances = parameters.variances(covariances)
        if (variances == variances[:, :1]).all():
            spec, variances = GaussianSpec(covariance="isotropic", width=width), variances[:, 0]
        else:
            spec = GaussianSpec(covariance="diagonal", width=width)
        return spec, {"means": means, "variances": variances}
    if low_rank := _low_rank(covariances):
        rank = low_rank["loadings"].shape[2]
        return GaussianSpec(covariance="low-rank", width=width, rank=rank), {
            "means": means
        } | low_rank
    return GaussianSpec(covariance="full", width=width), {
        "means": means,
        "covariances": covariances,
    }


def _low_rank(covariances: Array) -> dict[str, Array] | None:
    """Loadings F and variances v with covariance = F F' + v I, if F can be narrow enough to pay."""
    values, vectors = np.linalg.eigh(covariances)
    width = values.shape[1]
    rank = max(1, int((values > values[:, :1] * (1 + _EQUAL)).sum(axis=1).max()))
    if 2 * rank > width or width - rank < 2:
        return None
    variances = values[:, :-rank].mean(axis=1)
    lengths = np.sqrt(np.maximum(values[:, -rank:] - variances[:, None], 0))
    return {"loadings": vectors[:, :, -rank:] * lengths[:, None], "variances": variances}

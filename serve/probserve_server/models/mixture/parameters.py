"""Checks on a mixture's parameters, made both at import and at load. Nothing is ever repaired."""

import numpy as np

from probserve_server.errors import FileError
from probserve_server.models.calls import Array

# Parameters that passed through float32 are off by about 1e-7.
_ROUNDING = 1e-5


def probabilities(what: str, values: Array) -> Array:
    """A probability vector, with the rounding in its sum divided out."""
    if not (values >= 0).all():
        raise FileError(f"{what} must be 0 or more; got {values.min():g}")
    if not abs((total := values.sum()) - 1) <= _ROUNDING:
        raise FileError(f"{what} must add up to 1; got {total:.9g}")
    return values / total  # type: ignore[no-any-return]


def category_table(flat: Array, categories: tuple[int, ...]) -> Array:
    """Each component's vectors, end to end, as [components, columns, most categories]."""
    table = np.zeros((len(flat), len(categories), max(categories)))
    for column, vectors in enumerate(np.split(flat, np.cumsum(categories)[:-1], axis=1)):
        for component, vector in enumerate(vectors):
            what = f"the probabilities of component {component}, categorical column {column},"
            table[component, column, : len(vector)] = probabilities(what, vector)
    return table


def variances(values: Array) -> Array:
    """[components, ...], all above 0."""
    for component, variance in enumerate(values):
        if not np.all(variance > 0):
            raise _not_positive_definite(component, f"it has the variance {np.min(variance):g}")
    return values


def covariances(matrices: Array) -> Array:
    """[components, width, width], positive definite, and made exactly symmetric."""
    scale = np.sqrt(variances(np.diagonal(matrices, axis1=1, axis2=2)))
    symmetric = matrices / 2 + matrices.transpose(0, 2, 1) / 2
    for component, matrix in enumerate(symmetric):
        # In correlations, one tolerance suits columns of any scale.
        unit = np.outer(scale[component], scale[component])
        if np.abs((matrices[component] - matrix) / unit).max() > _ROUNDING:
            raise _not_positive_definite(component, "it is not symmetric")
        smallest = np.linalg.eigvalsh(matrix / unit)[0]
        if not smallest > 4 * len(matrix) * np.finfo(np.float64).eps:
            raise _not_positive_definite(
                component, f"its correlation matrix has the eigenvalue {smallest:.3g}"
            )
    return symmetric


def _not_positive_definite(component: int, reason: str) -> FileError:
    return FileError(
        f"the covariance of component {component} (counting from 0) "
        f"is not positive definite: {reason}"
    )

"""A start for more components, from a fit with fewer."""

from collections.abc import Sequence

import numpy as np

from probserve_server.fit.mixture.em import of_factor
from probserve_server.fit.mixture.factor import Parameters
from probserve_server.fit.mixture.gaussians import dense_covariances
from probserve_server.models.mixture.spec import CategoricalSpec, FactorSpec

_TILT = 0.5


def split_to(
    size: int, parameters: Parameters, factors: Sequence[FactorSpec], random: np.random.Generator
) -> Parameters:
    """The heaviest component becomes two, which lean opposite ways, until there are `size`."""
    while (count := len(parameters["weights"])) < size:
        pair = [int(parameters["weights"].argmax()), count]
        parameters = {name: array[[*range(count), pair[0]]] for name, array in parameters.items()}
        parameters["weights"][pair] /= 2
        for index, factor in enumerate(factors):
            _part(of_factor(parameters, index), factor, pair, random)
    return parameters


def _part(own: Parameters, spec: FactorSpec, pair: list[int], random: np.random.Generator) -> None:
    """In place."""
    signs = np.array([[1], [-1]])
    if isinstance(spec, CategoricalSpec):
        tilts = np.exp(_TILT * signs * random.normal(size=sum(spec.categories)))
        tilted = own["probabilities"][pair] * tilts
        totals = np.add.reduceat(tilted, np.cumsum([0, *spec.categories[:-1]]), axis=1)
        own["probabilities"][pair] = tilted / totals.repeat(spec.categories, axis=1)
    else:
        colour = np.linalg.cholesky(dense_covariances(own)[pair[0]])
        own["means"][pair] += (
            signs * (colour @ random.normal(size=spec.width)) / np.sqrt(spec.width)
        )

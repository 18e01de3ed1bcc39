"""Components that hold only a few stray rows.

A mistake in the table draws a component to itself, and would then look as likely as any row. While
EM runs, such a component usefully keeps the mistake out of the others. It is not served.
"""

from probserve_server.fit.mixture.factor import Parameters
from probserve_server.models.calls import Array

_FEW_ROWS = 4.5
_SMALL_SHARE = 0.02


def are_strays(parameters: Parameters, rows: int) -> Array:
    """bool [components], for a fit to so many rows."""
    weights = parameters["weights"]
    return (weights < min(_FEW_ROWS / rows, _SMALL_SHARE)) & (weights < weights.max())  # type: ignore[no-any-return]


def without_strays(parameters: Parameters, rows: int, keeps_places: bool = True) -> Parameters:
    """They get the weight 0, or unless it `keeps_places`, they go."""
    kept = ~are_strays(parameters, rows)
    if not keeps_places:
        return only(parameters, kept)
    weights = parameters["weights"] * kept
    return parameters | {"weights": weights / weights.sum()}


def only(parameters: Parameters, kept: Array) -> Parameters:
    """The mixture of the components that are marked."""
    found = {name: array[kept] for name, array in parameters.items()}
    return found | {"weights": found["weights"] / found["weights"].sum()}

"""The options of a fit."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from probserve_server.bundle import manifest
from probserve_server.bundle.manifest import Record, Size
from probserve_server.errors import FileError, InvalidInput

Covariance = Literal["full", "diagonal", "isotropic", "low-rank"]
TypeName = Literal["real", "positive", "count", "zero-inflated", "category", "time"]
NotNegative = Annotated[float, Field(ge=0)]


class Prior(NamedTuple):
    """Over n rows with the scatter S, a covariance becomes (n S + 2 beta I) / (n + 2 alpha + 2)."""

    alpha: NotNegative
    beta: NotNegative


class FitOptions(Record):
    """Each field is the flag of the same name."""

    types: Literal["infer", "plain"] = "infer"
    type: dict[str, TypeName] = Field(default_factory=dict)
    """By column, where it is not to be inferred."""
    covariance: Covariance = "full"
    rank: Size | None = None
    """Of a low-rank covariance. The default is a quarter of the real columns."""
    prior: Prior | None = None
    smoothing: NotNegative = 0.1
    """Added to each category's count in each component."""
    floor: Annotated[float, Field(ge=1e-12, le=1)] = 1e-6
    """The least variance that a component may have in any direction, as a share of the data's."""
    tolerance: NotNegative = 1e-5
    """A run ends once a step gains no more than this in log-likelihood per known cell."""
    max_steps: Size = 300
    restarts: Size = 5
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0

    @model_validator(mode="after")
    def _check_types(self) -> Self:
        if self.types == "plain" and self.type:
            raise ValueError("type: it cannot go with plain types")
        return self


def parse_options(options: Mapping[str, Any]) -> FitOptions:
    try:
        return manifest.parse(FitOptions, options, "")
    except FileError as error:
        raise InvalidInput(str(error)) from None

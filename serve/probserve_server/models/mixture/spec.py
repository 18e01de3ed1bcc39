"""A mixture's architecture."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import ColumnShape, RowShape, Spec

Width = Annotated[int, Field(ge=1, le=1_000_000)]


class GaussianSpec(Record):
    """`width` real columns. Only a low-rank covariance has a `rank`."""

    type: Literal["gaussian"] = "gaussian"
    covariance: Literal["full", "diagonal", "isotropic", "low-rank"]
    width: Width
    rank: Size | None = None

    @model_validator(mode="after")
    def _check_rank(self) -> Self:
        if (self.covariance == "low-rank") != (self.rank is not None):
            raise ValueError("a rank goes with a low-rank covariance, and with no other")
        if self.rank is not None and self.rank > self.width:
            raise ValueError("the rank is above the width")
        return self

    @property
    def categories(self) -> tuple[int, ...]:
        return (0,) * self.width

    def summary(self) -> str:
        rank = f" (rank {self.rank})" if self.rank else ""
        return f"{self.width} Gaussian columns, {self.covariance}{rank}"


class CategoricalSpec(Record):
    """Independent columns, with `categories[i]` choices in column i."""

    type: Literal["categorical"] = "categorical"
    categories: Annotated[tuple[Size, ...], Field(min_length=1)]

    @property
    def width(self) -> int:
        return len(self.categories)

    def summary(self) -> str:
        return f"{self.width} categorical columns"


FactorSpec = Annotated[GaussianSpec | CategoricalSpec, Field(discriminator="type")]


class MixtureSpec(Spec):
    components: Size
    factors: Annotated[tuple[FactorSpec, ...], Field(min_length=1)]
    columns: tuple[str, ...] | None = None
    labels: dict[str, tuple[str, ...]] | None = None
    """For named categorical columns: the categories' labels, in code order."""
    log_offsets: Literal[True] | None = None
    """Each component's log weight has an offset, so scores need not be a normalised density."""
    scaled: Literal[True] | None = None
    """The factors describe (x - shift) / scale, and so do scores: they have no Jacobian term."""

    @model_validator(mode="after")
    def _check_scaling(self) -> Self:
        if self.scaled and any(self.categories):
            raise ValueError("a categorical column cannot be scaled")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = self.columns or ()
        if self.columns is not None and len(names) != len(self.categories):
            raise ValueError(f"got {len(names)} column names for {len(self.categories)} columns")
        if len(set(names)) != len(names) or "" in names:
            raise ValueError("column names must be distinct and not empty")
        counts = dict(zip(names, self.categories, strict=False))
        for name, labels in (self.labels or {}).items():
            if not counts.get(name):
                raise ValueError(f"{name!r} has labels, but names no categorical column")
            if len(labels) != counts[name] or len(set(labels) - {""}) != counts[name]:
                raise ValueError(f"column {name!r} needs {counts[name]} distinct labels")
        return self

    @property
    def categories(self) -> tuple[int, ...]:
        """Each column's number of categories; 0 for a real column."""
        return tuple(count for factor in self.factors for count in factor.categories)

    def summary(self) -> str:
        factors = " and ".join(factor.summary() for factor in self.factors)
        notes = ", scaled" * bool(self.scaled) + ", with log offsets" * bool(self.log_offsets)
        return f"{self.components} components of {factors}{notes}"

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        names = self.columns or ("",) * len(self.categories)
        columns = tuple(
            ColumnShape(name, count, (self.labels or {}).get(name, ()))
            for name, count in zip(names, self.categories, strict=True)
        )
        shape = RowShape("numbers", len(columns), columns=columns)
        return shape, shape

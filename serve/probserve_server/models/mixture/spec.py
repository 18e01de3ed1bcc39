"""A mixture's architecture."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Format, Record, Size
from probserve_server.models.base import ColumnShape, RowShape, Spec
from probserve_server.models.mixture.calibration import Calibration
from probserve_server.models.mixture.columns.base import Column
from probserve_server.models.mixture.columns.category import Category
from probserve_server.models.mixture.columns.real import Real
from probserve_server.models.mixture.columns.time import Time
from probserve_server.models.mixture.columns.types import ColumnType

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


class TypedColumn(Record):
    column: ColumnType
    places: tuple[int, ...]
    """Of its parts, among the factors' cells."""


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
    types: tuple[TypedColumn, ...] | None = None
    """Without them, a row's columns are the factors' cells."""
    calibration: Calibration | None = None

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        wanted = [
            pair
            for typed in self.types or ()
            for pair in zip(typed.places, typed.column.parts, strict=True)
        ]
        if self.types is not None and sorted(wanted) != list(enumerate(self.categories)):
            raise ValueError("the columns' parts must be the factors' cells, once each")
        return self

    @model_validator(mode="after")
    def _check_scaling(self) -> Self:
        if self.scaled and any(self.categories):
            raise ValueError("a categorical column cannot be scaled")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names, types = self.columns or (), self.typed_columns()
        if self.columns is not None and len(names) != len(types):
            raise ValueError(f"got {len(names)} column names for {len(types)} columns")
        if len(set(names)) != len(names) or "" in names:
            raise ValueError("column names must be distinct and not empty")
        counts = {n: _categories(t.column) for n, t in zip(names, types, strict=False)}
        for name, labels in (self.labels or {}).items():
            if not counts.get(name):
                raise ValueError(f"{name!r} has labels, but names no categorical column")
            if len(labels) != counts[name] or len(set(labels) - {""}) != counts[name]:
                raise ValueError(f"column {name!r} needs {counts[name]} distinct labels")
        return self

    @property
    def categories(self) -> tuple[int, ...]:
        """The number of categories of each of the factors' cells; 0 for a Gaussian one."""
        return tuple(count for factor in self.factors for count in factor.categories)

    @property
    def format(self) -> Format:
        return 2 if self.types or self.calibration else 1

    def typed_columns(self) -> tuple[TypedColumn, ...]:
        plain = {n: Category(categories=n) if n else Real() for n in set(self.categories)}
        return self.types or tuple(
            TypedColumn.model_construct(column=plain[count], places=(place,))
            for place, count in enumerate(self.categories)
        )

    def summary(self) -> str:
        if self.types:
            counts = Counter(typed.column.type for typed in self.types)
            columns = ", ".join(f"{count} {name}" for name, count in counts.items()) + " columns"
        else:
            columns = " and ".join(factor.summary() for factor in self.factors)
        notes = ", scaled" * bool(self.scaled) + ", with log offsets" * bool(self.log_offsets)
        return f"{self.components} components of {columns}{notes}"

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        types = [typed.column for typed in self.typed_columns()]
        columns = tuple(
            ColumnShape(
                name,
                _categories(column),
                (self.labels or {}).get(name, ()),
                column.type,
                rare=isinstance(column, Category) and column.rare > 0,
                zoned=isinstance(column, Time) and bool(column.zoned),
            )
            for name, column in zip(self.columns or ("",) * len(types), types, strict=True)
        )
        shape = RowShape("numbers", len(columns), columns=columns)
        return shape, shape


def _categories(column: Column) -> int:
    return column.categories if isinstance(column, Category) else 0

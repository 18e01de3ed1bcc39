"""What a feature table holds."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record
from probserve_server.models.base import RowShape, Spec

VALUES = "values.json"
TABLE = "table"
"""The kind in a feature table's manifest."""
STRING = "string"

_DTYPES = rf"^(bool|u?int(8|16|32|64)|float(16|32|64)|datetime64\[([YMWDhms]|[mun]s)\]|{STRING})$"


class ArraySpec(Record):
    name: Annotated[str, Field(min_length=1)]
    dtype: Annotated[str, Field(pattern=_DTYPES)]
    shape: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(max_length=16)]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_text(self) -> bool:
        """Whether a call gets its cells as strings."""
        return self.dtype == STRING or self.dtype.startswith("datetime")

    def summary(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class TableSpec(Spec):
    arrays: Annotated[tuple[ArraySpec, ...], Field(min_length=1)]
    key: str | None = None

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        arrays = {array.name: array for array in self.arrays}
        if len(arrays) != len(self.arrays):
            raise ValueError("the arrays' names must be distinct")
        if self.key is None:
            return self
        if self.key not in arrays:
            raise ValueError(f"the key {self.key!r} is none of the arrays: {', '.join(arrays)}")
        key = arrays[self.key]
        if len(key.shape) != 1 or key.dtype.startswith(("float", "bool")):
            raise ValueError(
                f"the key {self.key!r} is {key.summary()}; "
                "expected one text, date or whole number for each row"
            )
        return self

    def summary(self) -> str:
        rows = max((array.shape[0] for array in self.arrays if array.shape), default=0)
        key = f", keyed by {self.key}" if self.key else ""
        return f"{len(self.arrays)} arrays of up to {rows:,} rows{key}"

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        return RowShape(""), RowShape("")

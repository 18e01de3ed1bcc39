"""What every column type does. All of it runs on the host."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from probserve_server.bundle.manifest import Record
from probserve_server.models.calls import Array

Share = Annotated[float, Field(ge=0, le=0.5)]

_TIE = 1 + 1e-9  # Rounding must not put equally likely values in an order.


class Coded(NamedTuple):
    """log p(cell) is log p(parts) plus the two terms. For a gap, they have no meaning."""

    parts: Sequence[Array]
    """NaN where the cell says nothing of that part."""
    log_jacobian: Array | float = 0.0
    """For the change of units."""
    log_rarity: Array | float = 0.0
    """For values that are never drawn, such as a new label: their probability, or -inf outside
    the support. For any other value, the probability that is left over."""


class Normal(NamedTuple):
    """A Gaussian part under each component, [rows, columns, components]."""

    means: Array
    variances: Array


class Belief(NamedTuple):
    """What the rest of a row says about its cells in some columns."""

    shares: Array
    """p(component), [rows, columns or 1, components]."""
    parts: Sequence[Any]
    """A `Normal`, or for a categorical part a table [columns, components, categories]."""

    def masses(self, part: int) -> Array:
        """Of a categorical part, [rows, columns, categories]."""
        masses: Array = self.shares.transpose(1, 0, 2) @ self.parts[part]
        return masses.transpose(1, 0, 2)


class Column(Record, ABC):
    """Equal columns are handled together, so cells and parts are float64 [rows, columns]."""

    type: str

    @property
    @abstractmethod
    def parts(self) -> tuple[int, ...]:
        """Each part's number of categories; 0 for a Gaussian one."""

    @abstractmethod
    def encode(self, cells: Array) -> Coded:
        """Takes any finite number, and NaN. NumPy's warnings are off."""

    @abstractmethod
    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        """The cell for some drawn parts. `uniform` chooses, where they leave a choice."""

    @abstractmethod
    def expected(self, belief: Belief) -> Array:
        """The best guess within the support."""

    @abstractmethod
    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        """The probability of a cell at least as extreme, for cells within the support."""

    def describe(self) -> str:
        return self.type


def set_aside(singles: int, rows: int) -> float:
    """The probability of a new value, by Good and Turing, from the values that came only once."""
    return min(0.5, (singles + 0.5) / (rows + 1))


def pick(table: Array, codes: Array) -> Array:
    """From [rows, columns, categories], the entry for each code. A gap takes the first."""
    places = np.nan_to_num(codes).astype(np.intp).clip(0, table.shape[-1] - 1)
    return np.take_along_axis(table, places[..., None], -1)[..., 0]


def no_likelier(masses: Array, densities: Array, own: Array) -> Array:
    """The sum of the `masses` [rows, columns, categories] whose density is at most `own`."""
    return np.where(densities <= _TIE * own[..., None], masses, 0).sum(axis=-1)  # type: ignore[no-any-return]

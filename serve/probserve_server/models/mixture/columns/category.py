"""One of some labels, as its code. The code after the last stands for any new label."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from probserve_server.bundle.manifest import Size
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import (
    Belief,
    Coded,
    Column,
    Share,
    no_likelier,
    pick,
    set_aside,
)


class Category(Column):
    type: Literal["category"] = "category"
    categories: Size
    rare: Share = 0.0
    """The probability of a new label. It is the same in every component."""

    @classmethod
    def of(cls, known: Array, categories: int) -> Self:
        singles = np.count_nonzero(np.bincount(known.astype(np.intp)) == 1)
        return cls(categories=categories, rare=set_aside(int(singles), len(known)))

    @property
    def parts(self) -> tuple[int, ...]:
        return (self.categories,)

    def encode(self, cells: Array) -> Coded:
        is_new = cells >= self.categories
        rarity = np.log([1 - self.rare, self.rare])[is_new.astype(np.intp)]
        return Coded([np.where(is_new, np.nan, cells)], 0.0, rarity)

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        return parts[0]

    def expected(self, belief: Belief) -> Array:
        masses = belief.masses(0)
        return np.where(np.isnan(masses[..., 0]), np.nan, masses.argmax(axis=-1))

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        masses = (1 - self.rare) * belief.masses(0)
        own = pick(masses, cells)
        known = no_likelier(masses, masses, own) + self.rare * (self.rare <= own)
        return np.where(cells >= self.categories, self.rare, known)

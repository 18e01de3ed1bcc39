"""Grouping rows by which of their cells are known, for the factors that depend on it."""

from collections.abc import Callable, Sequence

import numpy as np

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture.factor import Factor


class Patterns:
    """Masks are bool [rows, width]. Running belongs to the stepping thread."""

    def __init__(self, factors: Sequence[tuple[Factor, slice]]) -> None:
        self._factors = [(factor, columns) for factor, columns in factors if factor.pattern_inputs]
        self.inputs = [tensor for factor, _ in self._factors for tensor in factor.pattern_inputs]

    def order(self, given: Array, known: Array) -> Array | None:
        """An order of the rows in which each pattern is adjacent, so it is factored only once."""
        if not self._factors or len(known) == 1:
            return None
        return np.argsort(self._keys(_roles(given, known)), kind="stable")

    def run(
        self, program: Callable[..., Outputs], given: Array, known: Array, *rows: Array
    ) -> Outputs:
        """`program(*rows, *pattern inputs)`, once for each pattern."""
        if not self._factors:
            return program(*rows)
        roles = _roles(given, known)
        keys = self._keys(roles)
        if (keys == keys[0]).all():
            return program(*rows, *self._feeds(roles[0]))
        _, groups = np.unique(keys, return_inverse=True)
        order = np.argsort(groups, kind="stable")
        parts = [
            program(*(array[group] for array in rows), *self._feeds(roles[group[0]]))
            for group in np.split(order, np.cumsum(np.bincount(groups))[:-1])
        ]
        back = np.argsort(order)
        return {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}

    def _keys(self, roles: Array) -> Array:
        """Each row's pattern as one value that can be compared and sorted."""
        kept = np.concatenate([roles[:, columns] for _, columns in self._factors], axis=1)
        return np.ascontiguousarray(kept).view(f"S{kept.shape[1]}")[:, 0]

    def _feeds(self, roles: Array) -> list[Array]:
        return [
            array
            for factor, columns in self._factors
            for array in factor.pattern(np.argsort(roles[columns], kind="stable"))
        ]


def _roles(given: Array, known: Array) -> Array:
    """1 for a given cell, 2 for another known one, 3 for a gap."""
    return np.uint8(3) - known - given

"""The options that Sample has for every kind."""

import math
import secrets
from typing import Any

import numpy as np

from probserve_server.errors import InvalidField
from probserve_server.models import noise
from probserve_server.models.calls import Array

DRAW_OPTIONS = frozenset({"n", "seed", "greedy", "row_offset", "draw_offset"})

# Beyond these, a softmax is already a point or flat, and float32 would overflow.
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-20, 1e20


class Draws:
    """`n` draws for each of `rows` rows; `count` in all, with a row's draws adjacent."""

    __slots__ = ("_draw_offset", "_row_offset", "count", "greedy", "n", "seed", "temperature")

    def __init__(self, options: dict[str, Any], rows: int) -> None:
        self.n = draws_per_row(options)
        self.count = rows * self.n
        self.seed: Any = options["seed"] if "seed" in options else secrets.randbits(53)
        self.greedy: bool = options.get("greedy", False)
        self.temperature: float = options.get("temperature", 1.0)
        if not 0 < self.temperature < math.inf:
            raise InvalidField(
                "temperature",
                f"got {self.temperature:g}; expected a finite number above 0 "
                "(for the most likely value, set greedy)",
            )
        self._row_offset = whole_number(options, "row_offset", default=0, least=0)
        self._draw_offset = whole_number(options, "draw_offset", default=0, least=0)

    def keys(self) -> Array:
        """Each draw's key for `noise`, uint64 [count]."""
        if type(self.seed) is not int:  # Merged calls: each row is the first of a call of its own.
            return noise.key(self.seed, self._row_offset, self._draw_offset)  # type: ignore[no-any-return]
        if self.count == 1:  # The commonest call, and ten times quicker without arrays.
            return np.array([noise.key(self.seed, self._row_offset, self._draw_offset)], np.uint64)
        row, draw = np.divmod(np.arange(self.count, dtype=np.uint64), self.n)
        return noise.key(self.seed, row + self._row_offset, draw + self._draw_offset)  # type: ignore[no-any-return]


def draws_per_row(options: dict[str, Any]) -> int:
    return whole_number(options, "n", default=1, least=1)


def whole_number(options: dict[str, Any], name: str, default: int, least: int) -> int:
    value: int = options.get(name, default)
    if value < least:
        raise InvalidField(name, f"got {value}; expected {least} or more")
    return value

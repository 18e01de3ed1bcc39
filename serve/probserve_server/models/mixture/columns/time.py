"""A moment, in seconds since 1970. Its weekday and its hour are categorical parts.

All weeks are alike. The density integrates to 1 over the weeks that the fit saw, and a moment
outside them has the density of the same moment in one of them.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Size
from probserve_server.errors import InvalidInput
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.base import Belief, Coded, Column, no_likelier, pick

HOUR, DAY = 3600, 86_400
_LAST_SECOND = 253_402_300_799


class Time(Column):
    type: Literal["time"] = "time"
    first_day: Annotated[int, Field(ge=-(2**31), le=2**31)]
    """Days since 1970. The weekday's codes start at this day."""
    cycles: Size
    weekdays: Literal[1, 7]
    """The days in a cycle. 1 if the fit saw too few to tell weekdays apart."""
    hours: Literal[1, 24]
    """1 for dates, and if the fit saw too few days to tell hours apart."""
    step: Literal[1, 60, 3600, 86_400]
    """Draws are multiples of so many seconds. Scores are per second, or for dates per day."""
    zoned: Literal[True] | None = None

    @model_validator(mode="after")
    def _check_hours(self) -> Self:
        if self.step == DAY and self.hours > 1:
            raise ValueError("a date has no hours")
        return self

    @classmethod
    def of(cls, known: Array, zoned: bool) -> Self:
        if np.abs(known).max() > _LAST_SECOND:
            raise InvalidInput(
                "a time is beyond the year 9999; its numbers must be seconds since 1970"
            )
        step = next((s for s in (DAY, HOUR, 60) if not (known % s).any()), 1)
        first, seen = int(known.min() // DAY), np.ptp(known) / DAY
        weekdays = 7 if seen >= 7 else 1
        fields = {
            "first_day": first,
            "cycles": math.ceil((known.max() // DAY - first + 1) / weekdays),
            "weekdays": weekdays,
            "hours": 24 if seen >= 1 and step < DAY else 1,
            "step": step,
            "zoned": zoned or None,
        }
        return cls.model_validate(fields)

    @property
    def parts(self) -> tuple[int, ...]:
        return self.weekdays, self.hours

    def encode(self, cells: Array) -> Coded:
        slots = np.floor(cells / self._slot)
        weekday = (slots // self.hours - self.first_day) % self.weekdays
        units = self._slot / (DAY if self.step == DAY else 1)
        return Coded([weekday, slots % self.hours], -math.log(self.cycles * units))

    def decode(self, parts: Sequence[Array], uniform: Array) -> Array:
        cycle, within = np.divmod(uniform * self.cycles, 1)
        day = self.first_day + cycle * self.weekdays + parts[0]
        seconds = np.floor(within * (self._slot // self.step)) * self.step
        return day * DAY + parts[1] * self._slot + seconds  # type: ignore[no-any-return]

    def expected(self, belief: Belief) -> Array:
        """The start of the likeliest hour, in the middle week."""
        masses = self._masses(belief)
        first = (self.first_day + (self.cycles - 1) // 2 * self.weekdays) * DAY
        return np.where(np.isnan(masses[..., 0]), np.nan, first + masses.argmax(-1) * self._slot)

    def tail_prob(self, cells: Array, belief: Belief) -> Array:
        masses, (weekday, hour) = self._masses(belief), self.encode(cells).parts
        return no_likelier(masses, masses, pick(masses, weekday * self.hours + hour))

    def describe(self) -> str:
        cycles = [name for name, n in zip(("weekday", "hour"), self.parts, strict=True) if n > 1]
        return f"{self.type} (by {' and '.join(cycles)})" if cycles else self.type

    @property
    def _slot(self) -> int:
        return DAY // self.hours

    def _masses(self, belief: Belief) -> Array:
        """Of each hour of a cycle."""
        days, hours = belief.parts
        table = (days[..., None] * hours[:, :, None]).reshape(*days.shape[:2], -1)
        return Belief(belief.shares, [table]).masses(0)

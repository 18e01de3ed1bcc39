"""The parts of an observation, as a manifest stores them."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import RowShape

Shape = Annotated[tuple[Size, ...], Field(min_length=1, max_length=6)]

CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""The Nature CNN's: each one's filters, their side, and its stride. None is padded."""


def convolved_sides(side: int) -> list[int]:
    """An image's height or width after each of `CONVOLUTIONS`."""
    return [side := (side - size) // stride + 1 for _, size, stride in CONVOLUTIONS]


class NormalizationSpec(Record):
    """(x - mean) / sqrt(variance + epsilon), limited to plus or minus `clip`."""

    epsilon: Annotated[float, Field(ge=0)]
    clip: Annotated[float, Field(gt=0)] | None = None


class _Input(Record):
    key: str | None = None
    """Its key, if the observation is a mapping."""


class _Shaped(_Input):
    shape: Shape

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def features(self) -> int:
        """How many numbers it gives the network."""
        return self.width

    def _row(self, form: str) -> RowShape:
        return RowShape(form, self.width, shape=self.shape if len(self.shape) > 1 else ())


class _Convolved(_Shaped):
    cnn: Size | None = None
    """The features of its Nature CNN, which takes [channels, height, width], if it has one."""

    @model_validator(mode="after")
    def _check_cnn(self) -> Self:
        if self.cnn and (len(self.shape) != 3 or convolved_sides(min(self.shape[1:]))[-1] < 1):
            raise ValueError("the Nature CNN takes [channels, height, width], at least 36 x 36")
        return self

    @property
    def features(self) -> int:
        return self.cnn or self.width


class BoxSpec(_Convolved):
    type: Literal["box"] = "box"
    normalization: NormalizationSpec | None = None

    def row(self) -> RowShape:
        return self._row("numbers")


class ImageSpec(_Convolved):
    """uint8. `shape` is [channels, height, width], however callers lay it out."""

    type: Literal["image"] = "image"
    shape: tuple[Size, Size, Size]
    scaled: bool = True
    """Whether it is divided by 255."""

    def row(self) -> RowShape:
        channels, height, width = self.shape
        return RowShape("image", self.width, shape=(height, width, channels))


class MultiBinarySpec(_Shaped):
    type: Literal["multi-binary"] = "multi-binary"

    def row(self) -> RowShape:
        return self._row("flags")


class DiscreteSpec(_Input):
    type: Literal["discrete"] = "discrete"
    count: Size

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.count,)

    @property
    def features(self) -> int:
        return self.count

    def row(self) -> RowShape:
        return RowShape("category", 1, choices=self.count)


class MultiDiscreteSpec(_Input):
    type: Literal["multi-discrete"] = "multi-discrete"
    counts: Annotated[tuple[Size, ...], Field(min_length=1)]

    @property
    def features(self) -> int:
        return sum(self.counts)

    def row(self) -> RowShape:
        return RowShape("categories", len(self.counts), counts=self.counts)


InputSpec = Annotated[
    BoxSpec | ImageSpec | MultiBinarySpec | DiscreteSpec | MultiDiscreteSpec,
    Field(discriminator="type"),
]

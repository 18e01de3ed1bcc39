"""Rotary frequencies.

A frequency's error grows with the position, so each step is rounded to float32 where transformers
rounds it, and is not made as precise as it could be.
"""

import math
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from probserve_server.bundle.manifest import Record

Positive = Annotated[float, Field(gt=0, strict=True)]
Frequencies = NDArray[np.float32]


class Rope(Record):
    """A config's `rope_parameters`."""

    rope_type: Literal["default", "llama3"]
    rope_theta: Annotated[Positive, Field(ge=1, le=1e30)]
    partial_rotary_factor: Annotated[float, Field(ge=0, le=1, strict=True)]

    def frequencies(self, head_size: int) -> Frequencies:
        """Radians per position, for each pair of a head's numbers that turns."""
        turning = int(head_size * self.partial_rotary_factor)
        exponents = np.arange(0, turning, 2, dtype=np.float32) / np.float32(turning)
        # NumPy's float32 power depends on the CPU. This is the nearest float32 on every one.
        periods = float(np.float32(self.rope_theta)) ** exponents.astype(np.float64)
        return np.reciprocal(periods.astype(np.float32))


class Llama3Rope(Rope):
    """Long waves are stretched by `factor`, short ones stay, and those between are blended."""

    factor: Positive
    low_freq_factor: Positive
    high_freq_factor: Positive
    original_max_position_embeddings: Positive

    def frequencies(self, head_size: int) -> Frequencies:
        plain, trained = super().frequencies(head_size), self.original_max_position_embeddings
        low, high = self.low_freq_factor, self.high_freq_factor
        wavelengths = np.reciprocal(plain) * math.tau
        scaled = np.where(wavelengths > trained / low, plain / self.factor, plain)
        between = (trained / high <= wavelengths) & (wavelengths <= trained / low)
        kept = (np.reciprocal(wavelengths[between]) * trained - low) / (high - low)
        scaled[between] = (1 - kept) * plain[between] / self.factor + kept * plain[between]
        return scaled.astype(np.float32)


ROPES: dict[str, type[Rope]] = {"default": Rope, "llama3": Llama3Rope}

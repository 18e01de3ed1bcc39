"""Weights that are written a tensor at a time, so that they are never all in memory."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_FLOAT32 = np.dtype("<f4")


@dataclass(frozen=True)
class TensorStream:
    """Float32 tensors, each of which is made when it is asked for."""

    shapes: Mapping[str, tuple[int, ...]]
    read: Callable[[str], NDArray[np.float32]]

    def save(self, path: Path) -> None:
        """As safetensors, whose library can only write tensors that are all at hand."""
        with path.open("wb") as file:
            file.write(self._header())
            for name, shape in self.shapes.items():
                tensor = np.ascontiguousarray(self.read(name), _FLOAT32)
                assert tensor.shape == shape, name
                file.write(tensor.data)

    def _header(self) -> bytes:
        entries, start = {}, 0
        for name, shape in self.shapes.items():
            end = start + math.prod(shape) * _FLOAT32.itemsize
            entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": (start, end)}
            start = end
        text = json.dumps(entries, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text

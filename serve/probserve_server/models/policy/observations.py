"""A whole observation: its one part, or a mapping's several, each with an encoder."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import InvalidField
from probserve_server.models.calls import Array, Columns, Payload, Texts
from probserve_server.models.policy.encoders.base import Encoder
from probserve_server.models.policy.encoders.frames import fill_padding
from probserve_server.models.policy.encoders.table import ENCODERS
from probserve_server.models.policy.layers import Layers

T = TypeVar("T")


class Observations:
    """All but `features` run on the host, and on any thread."""

    def __init__(self, layers: Layers) -> None:
        spec = layers.spec
        self._encoders = [
            ENCODERS[type(part)](part, f"{index}." if spec.inputs else "", layers)
            for index, part in enumerate(spec.parts)
        ]
        self._keys = [part.key for part in spec.parts if part.key is not None]
        self._frames = spec.frames
        self._type = tf.float64 if spec.scalings else tf.float32
        self.flops = sum(encoder.flops for encoder in self._encoders)
        """Floating-point operations per row, for one role."""

    def example(self) -> Payload:
        """One valid row."""
        zeros = [np.zeros(encoder.row.shape or encoder.row.width) for encoder in self._encoders]
        return Columns(list(zip(self._keys, zeros, strict=True)), False) if self._keys else zeros[0]

    def measure(self, given: Payload | None) -> tuple[int, int]:
        """The rows that `read` would give and the bytes that it would allocate."""
        if self._keys:
            counts, sizes = zip(*self._by_key(given, lambda e, x: e.measure(x)), strict=True)
            rows, size = max(counts), sum(sizes)
        else:
            rows, size = self._encoders[0].measure(given)
        if self._frames:
            size += 8 * rows * sum(encoder.row.width for encoder in self._encoders)
        return rows, size

    def read(self, given: Payload | None) -> list[Array]:
        """An array for each part, all with the same number of rows."""
        if self._keys:
            parts = self._by_key(given, lambda encoder, cells: encoder.read(cells))
            self._require_equal_rows(parts)
        else:
            parts = [self._encoders[0].read(given)]
        return fill_padding(parts, self._encoders, self._frames) if self._frames else parts

    def replayable(self, given: Payload | None) -> Callable[[int], Any]:
        """A function from a row's number to its observation, in plain lists."""
        if not self._keys:
            rows = self._encoders[0].replayable(given)
            return lambda row: rows[row].tolist()
        parts = self._by_key(given, lambda encoder, cells: encoder.replayable(cells))
        return lambda row: {k: x[row].tolist() for k, x in zip(self._keys, parts, strict=True)}

    def features(self, parts: Sequence[Tensor], role: str) -> Tensor:
        """[rows, `spec.observations`], from tensors like the arrays that `read` gives."""
        features = [
            tf.cast(encoder.features(rows, role), self._type)
            for encoder, rows in zip(self._encoders, parts, strict=True)
        ]
        return features[0] if len(features) == 1 else tf.concat(features, 1)

    def _by_key(self, given: Payload | None, action: Callable[[Encoder, Any], T]) -> list[T]:
        """Other keys are ignored, since an environment may give more than its agent reads."""
        if not isinstance(given, Columns):
            raise self._wrong_keys("missing" if given is None else "got rows")
        if len(cells := dict(given.cells)) < len(given.cells):
            raise self._wrong_keys("a key comes twice")
        results = []
        for key, encoder in zip(self._keys, self._encoders, strict=True):
            if key not in cells:
                raise self._wrong_keys(f"{key!r} is missing")
            try:
                results.append(action(encoder, _plain(cells[key])))
            except InvalidField as error:
                problem = f"in {key!r}, {error.problem}"
                raise InvalidField("given", problem, error.row) from None
        return results

    def _wrong_keys(self, problem: str) -> InvalidField:
        keys = ", ".join(map(repr, self._keys))
        return InvalidField("given", f"{problem}; expected a mapping with the keys {keys}")

    def _require_equal_rows(self, parts: list[Array]) -> None:
        for key, rows in zip(self._keys, parts, strict=True):
            if len(rows) != len(parts[0]):
                problem = f"{key!r} has {len(rows)} rows, but {self._keys[0]!r} has {len(parts[0])}"
                raise InvalidField("given", f"{problem}; expected as many of each")


def _plain(cells: Array | Texts) -> Array:
    """A column of flags is an array of its own class. What is no array at all comes as text."""
    if not isinstance(cells, np.ndarray):
        raise InvalidField("given", "expected numbers of one kind, in the same shape in every row")
    return np.asarray(cells)

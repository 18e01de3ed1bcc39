"""XLA for the hot spots. It compiles once per shape, so callers pad to a few warmed sizes."""

import bisect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probserve_server.compute.tensorflow import tf


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as one XLA computation, for use while building a graph."""
    return tf.function(function, jit_compile=True, autograph=False)  # type: ignore[no-any-return]


class Buckets:
    """The only row counts with which a compiled function is run."""

    compilations = 0
    """How many buckets have had their first use in this process. Each is one compilation."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._sizes = sorted(set(sizes))
        self._unused = set(self._sizes)
        self.largest = self._sizes[-1]

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def pad(self, array: NDArray[Any]) -> NDArray[Any]:
        """`array`, with rows of zeros added up to the next size."""
        size = self._sizes[bisect.bisect_left(self._sizes, len(array))]
        if size in self._unused:
            self._unused.discard(size)
            Buckets.compilations += 1
        if size == len(array):
            return array
        padded = np.zeros((size, *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return padded

"""The mixture's programs for rows with gaps, and for draws. Here a gap is NaN."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from probserve_server.compute.tensorflow import Tensor
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture.distribution import Distribution
from probserve_server.models.mixture.factor import Known
from probserve_server.models.mixture.patterns import RUN_FLOPS, Patterns

Input = tuple[Any, ...]
"""A type, and then a shape."""


class Build(Protocol):
    def __call__(
        self, function: Callable[..., dict[str, Tensor]], *inputs: Input
    ) -> Callable[..., Outputs]:
        """A function of tensors, as one of arrays."""


class Programs:
    """Methods take parts [rows, width], and give what those of `Distribution` do."""

    def __init__(self, mixture: Distribution, build: Build, run_flops: float = RUN_FLOPS) -> None:
        """`run_flops` is what it costs to run a program at all."""
        self.patterns = Patterns(mixture, run_flops)
        cells = (np.float64, None, mixture.width)
        known = ((bool, None, mixture.width), (np.int64, None, None))
        noise = ((np.float64, None, mixture.noise_width), (bool, None, 1))
        self._score, self._of_gaps, self._of_cells = (
            build(lambda x, *k, method=method: method(x, Known(*k)), cells, *known)
            for method in (mixture.score_gapped, mixture.of_gaps, mixture.of_cells)
        )
        self._score_given = build(
            lambda x, *k: mixture.score_given(x, Known(*k[:2]), Known(*k[2:])),
            cells,
            *known,
            *known,
        )
        self.draw = build(mixture.draw, *noise)
        self._draw_given = build(
            lambda x, u, g, *k: mixture.draw_given(x, Known(*k), u, g), cells, *noise, *known
        )

    def score(self, parts: Array, given: Array | None = None) -> Outputs:
        """`given` marks the parts to condition on."""
        if given is None:
            return self._run(self._score, parts)
        return self._run(self._score_given, parts, given=(given,))

    def of_gaps(self, parts: Array) -> Outputs:
        return self._run(self._of_gaps, parts)

    def of_cells(self, parts: Array) -> Outputs:
        return self._run(self._of_cells, parts)

    def draw_given(self, parts: Array, uniform: Array, greedy: Array) -> Outputs:
        return self._run(self._draw_given, parts, uniform, greedy)

    def _run(
        self,
        program: Callable[..., Outputs],
        parts: Array,
        *rows: Array,
        given: tuple[Array, ...] = (),
    ) -> Outputs:
        known = ~np.isnan(parts)
        return self.patterns.run(program, (*given, known), np.where(known, parts, 0), *rows)

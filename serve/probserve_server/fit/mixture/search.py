"""Which runs of EM to make: the numbers of components, and the restarts of each."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from probserve_server.errors import InvalidInput
from probserve_server.fit.mixture.em import SMALL_ROWS, Em, Run, Step
from probserve_server.fit.mixture.factor import Parameters
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.fit.mixture.parts import Parts
from probserve_server.fit.replicas import Replicas
from probserve_server.models.calls import Array

Runs = dict[int, list[Run]]
"""For each number of components, in rising order, every restart with the best first."""

LADDER = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
_PATIENCE = 3
_LEAST_ROWS_EACH = 5
_HEAT_STEPS = 10
_REFIT_STEPS = 8


class Search:
    """With column types, it compares runs on a sample of a large table, and races the restarts."""

    def __init__(
        self,
        parts: Parts,
        options: FitOptions,
        replicas: Replicas,
        on_step: Callable[[Step], object],
    ) -> None:
        self._options, self._on_step = options, on_step
        self._rows, self._is_typed = len(parts.cells), bool(parts.types)
        self.em = self._trials = Em(parts, options, replicas)
        if self._is_typed and self._rows > SMALL_ROWS:
            random = np.random.default_rng(options.seed)
            self._trials = self.em.on_rows(random.choice(self._rows, SMALL_ROWS, replace=False))

    def among(self, sizes: list[int] | None) -> Runs:
        """Without `sizes`, it climbs until BIC has stopped falling."""
        if sizes is not None:
            return {size: self._restarts(size) for size in sizes}
        runs: Runs = {}
        most = max(1, self._rows // _LEAST_ROWS_EACH)
        for size in (size for size in LADDER if size <= most):
            runs[size] = self._restarts(size)
            if sum(other > _best(runs).components for other in runs) >= _PATIENCE:
                break
        best = _best(runs).components
        near = {best - 1, best + 1}.intersection(range(1, min(most, 12))).difference(runs)
        return dict(sorted((runs | {size: self._restarts(size) for size in near}).items()))

    def from_start(self, start: Mapping[str, Any], sizes: list[int] | None) -> Runs:
        if sizes is None:
            raise InvalidInput("components: missing; it goes with a start")
        self._trials = em = self.em
        return {size: [em.run(em.check_start(start, size), 1, self._on_step)] for size in sizes}

    def finish(self, runs: Runs) -> Run:
        """The best run, carried on over all the rows if it has seen only a sample."""
        best = _best(runs)
        if self._trials is self.em:
            return best
        return self.em.run(best.parameters, self._options.restarts, self._on_step)

    def refit(self, parameters: Parameters, rows: Array) -> Parameters:
        """A few steps on these rows alone, which is enough to forget the others."""
        return self.em.on_rows(rows).run(parameters, steps=_REFIT_STEPS).parameters

    def _restarts(self, size: int) -> list[Run]:
        em, count = self._trials, self._options.restarts
        steps = _HEAT_STEPS if self._is_typed and count > 1 else None
        runs = [em.run(em.start(size, n), n + 1, self._on_step, steps) for n in range(count)]
        winner = min(range(count), key=lambda n: _rank(runs[n]))
        run = runs[winner]
        if not run.converged and len(run.trace) < self._options.max_steps:
            runs[winner] = em.run(run.parameters, winner + 1, self._on_step, before=run.trace)
        return sorted(runs, key=_rank)


def _best(runs: Runs) -> Run:
    return min((found[0] for found in runs.values()), key=_rank)


def _rank(run: Run) -> tuple[bool, float]:
    """A collapsed component can make the likelihood as high as the floor allows, so it loses."""
    return bool(run.collapsed), run.bic

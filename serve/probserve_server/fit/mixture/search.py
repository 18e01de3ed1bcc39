"""Which runs of EM to make: the numbers of components, and the restarts of each."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from probserve_server.errors import InvalidInput
from probserve_server.fit.mixture.em import SMALL_ROWS, Em, Run, Step
from probserve_server.fit.mixture.folds import Folds
from probserve_server.fit.mixture.options import FitOptions
from probserve_server.fit.mixture.splitting import split_to
from probserve_server.fit.mixture.strays import only

LADDER = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
_PATIENCE = 3
_MOST_SHRUNK = 16
_LEAST_ROWS_EACH = 5
_HEAT_STEPS = 10
_HEAT_ROWS = 3000


class Search:
    """With column types, it compares runs on a sample of a large table, and races the restarts."""

    def __init__(self, em: Em, options: FitOptions, on_step: Callable[[Step], object]) -> None:
        self._options, self._on_step = options, on_step
        self._em = em
        self._trials = self._sampled(em, SMALL_ROWS)
        self._heats = self._sampled(self._trials, _HEAT_ROWS)
        self.runs: dict[int, list[Run]] = {}
        """For each number of components, in rising order, the runs with the best first."""
        self.held_out: dict[int, float] = {}
        """For each that `climb` tried: the mean log-likelihood of a held-out row."""

    def among(self, sizes: list[int]) -> Run:
        """The run with the lowest BIC."""
        self.runs = {size: self._restarts(size) for size in sizes}
        while (size := self._by_bic().components) - 1 in sizes and self._em.data.types:
            self._shrink(size)
            if self._by_bic().components == size:
                break
        return self._finished(self._by_bic())

    def climb(self) -> Run:
        """The fewest components that predict held-out rows as well as any number does."""
        most = np.count_nonzero(self._trials.data.known_cells) // _LEAST_ROWS_EACH
        if most < 2 or not (folds := Folds(self._trials, self._options.seed)).held:
            return self.among([1])
        for size in (size for size in LADDER if size <= most):
            self.runs[size] = sorted([*self._restarts(size), *self._grown(size)], key=_rank)
            self._judge(size, folds)
            if sum(other > self._enough(folds) for other in self.runs) >= _PATIENCE:
                break
        while 1 < (size := self._enough(folds)) <= _MOST_SHRUNK:
            self._shrink(size)
            self._judge(size - 1, folds)
            if self._enough(folds) >= size:
                break
        self.runs = dict(sorted(self.runs.items()))
        return self._finished(self.runs[self._enough(folds)][0])

    def from_start(self, start: Mapping[str, Any], sizes: list[int] | None) -> Run:
        if sizes is None:
            raise InvalidInput("components: missing; it goes with a start")
        em = self._em
        self.runs = {n: [em.run(em.check_start(start, n), 1, self._on_step)] for n in sizes}
        return self._by_bic()

    def _by_bic(self) -> Run:
        return min((runs[0] for runs in self.runs.values()), key=_rank)

    def _grown(self, size: int) -> list[Run]:
        """A run from the last size's best. With many components, fresh starts are often poorer."""
        if not self.runs:
            return []
        random, em = np.random.default_rng([self._options.seed, size]), self._trials
        start = split_to(size, self.runs[max(self.runs)][0].parameters, em.data.factors, random)
        return [em.run(start, self._options.restarts + 1, self._on_step)]

    def _shrink(self, size: int) -> None:
        """Adds a run with one component fewer, from the best of this size less its lightest.

        A size can win only because every start of the next smaller one was unlucky.
        """
        parameters = self.runs[size][0].parameters
        start = only(parameters, np.arange(size) != parameters["weights"].argmin())
        run = self._trials.run(start, self._options.restarts + 1, self._on_step)
        self.runs[size - 1] = sorted([*self.runs.get(size - 1, []), run], key=_rank)

    def _judge(self, size: int, folds: Folds) -> None:
        self.held_out[size] = folds.log_likelihood(self.runs[size][0].parameters)

    def _enough(self, folds: Folds) -> int:
        """Two fits differ by about 1 on a row, so this margin is about a standard error."""
        sound = {n: found for n, found in self.held_out.items() if not self.runs[n][0].collapsed}
        scores = self.held_out if self._em.data.types else sound or self.held_out
        margin = 1 / math.sqrt(folds.held_rows)
        return min(size for size in scores if scores[size] >= max(scores.values()) - margin)

    def _sampled(self, em: Em, size: int) -> Em:
        """Without smoothing, a label that the sample lacked would be impossible for good."""
        if not (em.data.types and self._options.smoothing) or (rows := len(em.data.cells)) <= size:
            return em
        return em.on_rows(np.random.default_rng(self._options.seed).choice(rows, size, False))

    def _restarts(self, size: int) -> list[Run]:
        count, em = self._options.restarts, self._trials
        is_race = bool(em.data.types) and count > 1
        heat, steps = (self._heats, _HEAT_STEPS) if is_race else (em, None)
        runs = [heat.run(em.start(size, n), n + 1, self._on_step, steps) for n in range(count)]
        winner = min(range(count), key=lambda n: _rank(runs[n]))
        run = runs[winner]
        if heat is not em:  # The others have not seen the same rows, so they cannot be compared.
            return [em.run(run.parameters, winner + 1, self._on_step)]
        if not run.converged and len(run.trace) < self._options.max_steps:
            runs[winner] = em.run(run.parameters, winner + 1, self._on_step, before=run.trace)
        return sorted(runs, key=_rank)

    def _finished(self, run: Run) -> Run:
        """Carried on over all the rows, if it has seen only a sample."""
        if self._trials is self._em:
            return run
        return self._em.run(run.parameters, self._options.restarts, self._on_step)


def _rank(run: Run) -> tuple[bool, float]:
    """A collapsed component can make the likelihood as high as the floor allows, so it loses."""
    return bool(run.collapsed), run.bic

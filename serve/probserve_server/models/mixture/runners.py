"""A mixture's programs, each wrapped as a runner. Here a gap is NaN, as callers send it."""

import functools
import math
from collections.abc import Callable

import numpy as np

from probserve_server.compute.graph import Graph, Program
from probserve_server.models import noise
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture import tail
from probserve_server.models.mixture.distribution import Distribution
from probserve_server.models.mixture.drift import MixtureDriftMonitor
from probserve_server.models.mixture.patterns import Patterns
from probserve_server.models.mixture.tiles import Tiles
from probserve_server.models.rows import RowRunner

_SCRATCH_CELLS = 1 << 21
_PATTERN_ROWS = 256  # Each row of a step can need a factorisation of its own.
IMPOSSIBLE = "row {row} has probability 0 under the model, so nothing can be conditional on it"


class MixtureRunners:
    """`score` and `assign` take complete rows; the others take gaps, or make draws."""

    def __init__(self, mixture: Distribution, graph: Graph) -> None:
        self._mixture = mixture
        self._graph = graph
        self.patterns = Patterns(mixture.columns)
        self._cells = graph.input(np.float64, None, mixture.width)
        self._given = graph.input(bool, None, mixture.width)
        self._flops = sum(factor.flops for factor in mixture.factors) + 50 * mixture.components
        scratch = max(mixture.noise_width, *(factor.scratch for factor in mixture.factors))
        self._max_batch_size = max(1, min(4096, _SCRATCH_CELLS // scratch))
        self._build_complete()
        self._build_gapped()
        self._build_draws()

    def warm_up(self) -> None:
        """Also makes the draws behind `tail_prob` and `drift`, without which nothing can score."""
        self._tiles.warm_up()
        draws = self._own_draws()
        self._tail = tail.Tail(draws["log_prob"])
        self.drift = MixtureDriftMonitor(
            self._mixture.weights, self._mixture.width, self._tail, draws
        )
        self.score.watch = self.assign.watch = self.drift.watch_complete

    def _own_draws(self) -> Outputs:
        """The scores of what Sample draws for `tail.SEED`, made a bounded step at a time."""
        keys = noise.key(tail.SEED, 0, np.arange(tail.DRAWS, dtype=np.uint64))
        parts = []
        for start in range(0, tail.DRAWS, self._max_batch_size):
            uniform = noise.uniform(
                keys[start : start + self._max_batch_size], self._mixture.noise_width
            )
            drawn = self._draw(uniform, np.zeros((len(uniform), 1), bool))
            parts.append(self._tiles.score(drawn["values"]))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _build_complete(self) -> None:
        self._tiles = tiles = Tiles(self._mixture, self._graph)
        score = functools.partial(tiles.score, finish=self._with_tail_prob)
        self.score = RowRunner(score, tiles.step_rows, self._flops, 24, "")
        self.assign = RowRunner(
            tiles.assign, tiles.step_rows, self._flops, 16 + 8 * self._mixture.components, ""
        )

    def _with_tail_prob(self, outputs: Outputs) -> Outputs:
        outputs["tail_prob"] = self._tail.prob(outputs["log_prob"])
        return outputs

    def _build_gapped(self) -> None:
        mixture = self._mixture
        scored = self._graph.input(bool, None, mixture.width)
        outputs = mixture.score_given(self._cells, self._given, scored)
        imputed = mixture.fill(self._cells, scored, outputs["responsibilities"])
        feeds = [self._cells, self._given, scored, *self.patterns.inputs]
        self.score_gapped, self.assign_gapped, self.impute = (
            self._gapped_runner(
                functools.partial(self._gapped, self._graph.program(feeds, wanted)), extra
            )
            for wanted, extra in (
                (_without(outputs, "responsibilities"), 1),
                (outputs, mixture.components),
                (outputs | {"imputed": imputed}, mixture.components + mixture.width),
            )
        )

    def _gapped(self, program: Program, values: Array, conditions: Array) -> Outputs:
        given = ~np.isnan(conditions)
        cells = np.where(given, conditions, values)
        known = ~np.isnan(cells)
        scored = known & ~given
        outputs = self.patterns.run(program, given, known, np.nan_to_num(cells), given, scored)
        complete = np.count_nonzero(scored, axis=1) == self._mixture.width
        self.drift.count_gapped(known, complete, outputs)
        if "responsibilities" not in outputs:  # Score. Only a whole row compares with the draws.
            outputs["tail_prob"] = np.where(complete, self._tail.prob(outputs["log_prob"]), np.nan)
        return outputs

    def _build_draws(self) -> None:
        mixture, graph = self._mixture, self._graph
        uniform = graph.input(np.float64, None, mixture.noise_width)
        greedy = graph.input(bool, None, 1)
        self._draw = graph.program([uniform, greedy], mixture.draw(uniform, greedy))
        self._draw_given = graph.program(
            [self._cells, self._given, uniform, greedy, *self.patterns.inputs],
            mixture.draw_given(self._cells, self._given, uniform, greedy),
        )
        flops = 2 * self._flops + 200 * mixture.noise_width
        self.sample = RowRunner(
            self._sample, self._max_batch_size, flops, 24 + 8 * mixture.width, ""
        )
        self.sample_given = self._gapped_runner(self._sample_given, 1 + mixture.width)

    def _sample(self, keys: Array, greedy: Array) -> Outputs:
        outputs = self._draw(noise.uniform(keys, self._mixture.noise_width), greedy)
        outputs["log_prob"] = self._tiles.score(outputs["values"])["log_prob"]
        return _with_sampling_log_prob(outputs, greedy, self._mixture.excess)

    def _sample_given(self, keys: Array, greedy: Array, conditions: Array) -> Outputs:
        given = ~np.isnan(conditions)
        rows = (
            np.nan_to_num(conditions),
            given,
            noise.uniform(keys, self._mixture.noise_width),
            greedy,
        )
        outputs = self.patterns.run(self._draw_given, given, given, *rows)
        excess = self._mixture.excess and self._mixture.excess * ~given.any(axis=1)
        return _with_sampling_log_prob(outputs, greedy, excess)

    def _gapped_runner(self, run: Callable[..., Outputs], extra_outputs: int) -> RowRunner:
        max_batch_size = (
            min(self._max_batch_size, _PATTERN_ROWS)
            if self.patterns.inputs
            else self._max_batch_size
        )
        return RowRunner(run, max_batch_size, math.inf, 16 + 8 * extra_outputs, IMPOSSIBLE)


def _without(outputs: Outputs, name: str) -> Outputs:
    return {key: value for key, value in outputs.items() if key != name}


def _with_sampling_log_prob(outputs: Outputs, greedy: Array, excess: Array | float) -> Outputs:
    density = outputs["log_prob"] - excess
    return outputs | {"sampling_log_prob": np.where(greedy[:, 0], 0.0, density)}

"""A mixture as a distribution over rows, given any of their cells."""

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.errors import InvalidInput
from probserve_server.limits import Limits
from probserve_server.models import inputs
from probserve_server.models.base import Job, Model
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Array, Call
from probserve_server.models.draws import DRAW_OPTIONS, Draws
from probserve_server.models.mixture.cells import CellReader
from probserve_server.models.mixture.distribution import Distribution
from probserve_server.models.mixture.runners import IMPOSSIBLE, MixtureRunners
from probserve_server.models.mixture.spec import MixtureSpec
from probserve_server.models.rows import RowJob, RowRunner


class Mixture(Model):
    def __init__(self, spec: MixtureSpec, bundle: Bundle, graph: Graph) -> None:
        self.spec = spec
        self.graph = graph
        self.options = {
            SCORE: frozenset(),
            SAMPLE: DRAW_OPTIONS,
            RESPONSIBILITIES: frozenset({"impute"}),
        }
        self._distribution = Distribution(spec, bundle, graph)
        self._runners = MixtureRunners(self._distribution, graph)
        self._cells = CellReader(spec)
        self._nothing_given = np.full((1, self._cells.width), np.nan)

    def prepare(self, call: Call, limits: Limits) -> Job:
        if call.method == SAMPLE:
            return self._prepare_sample(call, limits)
        runners = self._runners
        values, complete = self._cells.read("values", call.values)
        limits.check_call(len(values), self.unit)
        if call.given is not None:
            return self._gapped(
                runners.score_gapped, values, self._read_condition(call, values, limits)
            )
        if call.options.get("impute"):
            return self._gapped(runners.impute, values, self._nothing_given)
        if complete:
            return RowJob(
                runners.score if call.method == SCORE else runners.assign, len(values), (values,)
            )
        runner = runners.score_gapped if call.method == SCORE else runners.assign_gapped
        return self._gapped(runner, values, self._nothing_given)

    def warm_up(self) -> None:
        self._runners.warm_up()
        self.drift = self._runners.drift
        gaps = self._nothing_given
        self.run(Call("", SAMPLE))
        self.run(Call("", SAMPLE, given=gaps))
        self.run(Call("", SCORE, gaps))
        self.run(Call("", RESPONSIBILITIES, gaps))
        self.run(Call("", RESPONSIBILITIES, gaps, options={"impute": True}))

    def _read_given(self, call: Call, limits: Limits) -> Array:
        given, _ = self._cells.read("given", call.given)
        limits.check_call(len(given), self.unit)
        if len(impossible := self._distribution.impossible(given)):
            raise InvalidInput(IMPOSSIBLE.format(row=impossible[0]))
        return given

    def _read_condition(self, call: Call, values: Array, limits: Limits) -> Array:
        given = self._read_given(call, limits)
        inputs.require_rows("given", len(given), "values", len(values))
        agrees = (values == given) | np.isnan(values) | np.isnan(given)
        expected = "the same as in `given`, or NaN: the cell contradicts `given`"
        inputs.require("values", values, agrees, expected)
        return given

    def _gapped(self, runner: RowRunner, values: Array, given: Array) -> Job:
        order = None
        if len(values) > runner.max_batch_size:
            fixed = ~np.isnan(given)
            order = self._runners.patterns.order(fixed, fixed | ~np.isnan(values))
        return RowJob(runner, len(values), (values, given), order=order)

    def _prepare_sample(self, call: Call, limits: Limits) -> Job:
        given = None if call.given is None else self._read_given(call, limits)
        draws = Draws(call.options, 1 if given is None else len(given))
        limits.check_call(draws.count, self.unit)
        rows = (draws.keys(), np.array([[draws.greedy]]))
        if given is None:
            return RowJob(self._runners.sample, draws.count, rows, seed=draws.seed)
        fixed = ~np.isnan(given)
        order = self._runners.patterns.order(fixed, fixed)
        if order is not None:
            order = (order[:, None] * draws.n + np.arange(draws.n)).ravel()
        return RowJob(
            self._runners.sample_given,
            draws.count,
            (*rows, given),
            seed=draws.seed,
            draws_per_row=draws.n,
            order=order,
        )
